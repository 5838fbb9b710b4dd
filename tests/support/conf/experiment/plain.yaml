# @package _global_
defaults:
  - override /data: plain
  - override /model: plain
  - _self_

optimizer:
  lr: 0.02

trainer:
  accelerator: cpu
  max_epochs: 3
