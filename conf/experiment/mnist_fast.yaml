# @package _global_
# Over 99% on MNIST in one epoch
defaults:
  - override /data: mnist
  - override /model: mnist_fast
  - override /optimizer: adam_fused
  - override /scheduler: one_cycle
  - _self_

data:
  size: 28
  batch_size: 96

optimizer:
  lr: 0.015

trainer:
  max_epochs: 1
