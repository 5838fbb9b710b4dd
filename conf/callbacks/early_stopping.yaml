defaults:
  - default
  - _self_

early_stopping:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: ${monitor.metric}
  mode: ${monitor.mode}
  patience: 5  # validations without improvement before training stops
  min_delta: 0.0
