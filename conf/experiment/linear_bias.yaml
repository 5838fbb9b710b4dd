# @package _global_
# y = wx + b by gradient descent, and the loss surface over w and b
defaults:
  - override /data: points
  - override /model: linear_bias
  - override /optimizer: sgd
  - _self_

optimizer:
  lr: 0.15

trainer:
  max_epochs: 300

callbacks:
  loss_grid:
    _target_: losslab_examples.linear.figures.LossGrid
    w: [0.0, 3.9, 0.1]  # first, last, step
    b: [-2.0, 1.9, 0.1]
