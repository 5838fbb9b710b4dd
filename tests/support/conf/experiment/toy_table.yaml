# @package _global_
defaults:
  - override /data: toy_table
  - override /model: toy_table
  - _self_

optimizer:
  lr: 0.02

trainer:
  accelerator: cpu
  max_epochs: 3
