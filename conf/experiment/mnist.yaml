# @package _global_
# A small CNN on MNIST
defaults:
  - override /data: mnist
  - override /model: mnist_cnn
  - _self_

trainer:
  max_epochs: 10
