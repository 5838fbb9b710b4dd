# @package _global_
# An ensemble of MLPs on your own CSV file; needs data.file=CSV data.target=COLUMN
defaults:
  - override /data: table
  - override /model: table_ensemble
  - override /optimizer: adamw_fused
  - override /scheduler: warmup_cosine
  - _self_

optimizer:
  lr: 0.005

trainer:
  max_epochs: 24
