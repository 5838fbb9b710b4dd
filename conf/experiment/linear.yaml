# @package _global_
# y = wx by gradient descent, and the loss against w
defaults:
  - override /data: points
  - override /model: linear
  - override /optimizer: sgd
  - _self_

optimizer:
  lr: 0.02

trainer:
  max_epochs: 80

callbacks:
  loss_grid:
    _target_: losslab_examples.linear.figures.LossGrid
    w: [0.0, 4.0, 0.1]  # first, last, step
