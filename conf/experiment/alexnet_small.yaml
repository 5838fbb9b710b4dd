# @package _global_
# A narrow AlexNet on part of Fashion-MNIST, to compare learning-rate schedules
defaults:
  - override /data: fashion_mnist
  - override /model: alexnet_small
  - override /optimizer: sgd
  - override /scheduler: step_decay
  - _self_

data:
  size: 67
  batch_size: 128
  train_size: 4000
  val_size: 1000

optimizer:
  lr: 0.1

trainer:
  max_epochs: 50
