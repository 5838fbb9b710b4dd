defaults:
  - default
  - _self_

ema:  # validation and the checkpoints then use a moving average of the weights
  _target_: pytorch_lightning.callbacks.EMAWeightAveraging
  decay: 0.98  # for each optimizer step
