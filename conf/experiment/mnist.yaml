# @package _global_
# A small CNN on MNIST
defaults:
  - override /data: mnist
  - override /model: mnist_cnn
  - override /optimizer: adam_fused
  - _self_

trainer:
  max_epochs: 10
