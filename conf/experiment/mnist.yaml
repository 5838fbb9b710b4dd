# @package _global_
# A small CNN on MNIST
defaults:
  - override /data: mnist
  - override /model: mnist_cnn
  - _self_

data:
  size: 28
  batch_size: 32

trainer:
  max_epochs: 10
