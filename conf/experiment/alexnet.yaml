# @package _global_
# AlexNet with step decay on your own images; needs data.root=DIR
defaults:
  - override /data: image_folder
  - override /model: alexnet
  - override /optimizer: sgd
  - override /scheduler: step_decay
  - _self_

data:
  size: 227
  channels: 3
  batch_size: 128

trainer:
  max_epochs: 50
