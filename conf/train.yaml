# Later entries win: an experiment over the groups, and the command line over everything.
defaults:
  - _self_
  - hydra_settings
  - data: ???
  - model: ???
  - augment: none
  - metrics: none
  - optimizer: adam
  - scheduler: none
  - callbacks: default
  - logger: tensorboard
  - trainer: default
  - experiment: fence
  - search: null
  - optional local: default  # conf/local/default.yaml, which git ignores
  - debug: null
  - override hydra/job_logging: none  # logs go to standard error and train.log
  - override hydra/hydra_logging: none

name: ${hydra:runtime.choices.experiment}  # of the folder under paths.logs, and on the chart
seed: 0  # weights, shuffling and dropout; the split has data.split_seed
init_from: null  # a run whose best weights start this one
compile: false
flush_denormals: false  # true makes a CPU treat numbers below 1e-38 as 0, as they are slow there
checkpoint_minutes: 10  # the longest time between two saves of last.ckpt
test: true  # test the best checkpoint after training

monitor:  # what "best" means
  metric: val/loss
  mode: null  # min for a name that ends in loss, max for acc, and otherwise required

paths:
  data: ${oc.env:LOSSLAB_DATA,data}
  logs: logs
