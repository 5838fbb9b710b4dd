defaults:
  - default
  - _self_

ema:  # Validation and checkpoints use an exponential moving average of the weights
  _target_: pytorch_lightning.callbacks.EMAWeightAveraging
  decay: 0.98  # per optimizer step
