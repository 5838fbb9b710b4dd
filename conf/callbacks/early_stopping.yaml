defaults:
  - default
  - _self_

early_stopping:  # on monitor.metric
  _target_: pytorch_lightning.callbacks.EarlyStopping
  patience: 5  # validations
  min_delta: 0.0
