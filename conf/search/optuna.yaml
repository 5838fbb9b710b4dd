# @package _global_
# A hyperparameter search with Optuna. A trial's score is its best value of monitor.metric.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN
  sweeper:
    n_trials: 20
    n_jobs: 1  # trials handed to the launcher at a time
    sampler:
      _target_: optuna.samplers.TPESampler
      seed: 0
    pruner:  # null trains every trial to its end
      _target_: optuna.pruners.SuccessiveHalvingPruner
      min_resource: 2  # After 2, 4, 8, ... validations, only the better half of trials continue.
      reduction_factor: 2
    params:  # Keys given a list or an interval on the command line are searched too.
      optimizer.lr: tag(log, interval(0.0001, 0.1))
