# @package _global_
defaults:
  - override /data: toy
  - override /model: toy
  - _self_

data:
  size: 8

optimizer:
  lr: 0.02

trainer:
  accelerator: cpu
  max_epochs: 3
