# @package _global_
# An MLP that sees a field only through a fence: why a validation set matters
defaults:
  - override /data: fence
  - override /model: fence_mlp
  - override /optimizer: adamw_fused
  - _self_

trainer:
  max_epochs: 200

callbacks:
  fence_figures:
    _target_: losslab_examples.fence.figures.FenceFigures
