# @package _global_
# Searches for the best validation's best monitor.metric.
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
      min_resource: 2  # validations; after 2, 4, 8, ... the better half of the trials go on
      reduction_factor: 2
    params:  # and any key that the command line gives a list or an interval
      optimizer.lr: tag(log, interval(0.0001, 0.1))
