# @package _global_
# A small CNN on MNIST
defaults:
  - override /data: mnist
  - override /model: mnist_cnn
  - override /optimizer: adam_fused
  - _self_

flush_denormals: true  # Adam's averages for dead units decay into the slow range

trainer:
  max_epochs: 10
