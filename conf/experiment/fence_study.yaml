# @package _global_
# 32 fence MLPs at once: does validation loss tell a good estimate from a bad one?
defaults:
  - override /data: fence
  - override /model: fence_replicas
  - override /optimizer: adamw_fused
  - _self_

trainer:
  max_epochs: 200

callbacks:
  fence_figures:
    _target_: losslab_examples.fence.figures.FenceFigures
