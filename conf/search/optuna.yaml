# @package _global_
# Searches for the best epoch's best monitor.metric.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN
  sweeper:
    direction: ${direction:${monitor.metric},${monitor.mode}}
    n_trials: 20
    n_jobs: 1
    sampler:
      seed: 0
    params:
      optimizer.lr: tag(log, interval(0.0001, 0.1))
