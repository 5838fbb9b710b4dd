# @package _global_
# An ensemble of MLPs on your own CSV file; needs data.file=CSV data.target=COLUMN
defaults:
  - override /data: table
  - override /model: table_ensemble
  - override /optimizer: adamw_table
  - override /scheduler: warmup_cosine
  - override /callbacks: early_stopping
  - _self_

optimizer:
  lr: 0.02

callbacks:
  early_stopping:
    patience: 15

trainer:
  max_epochs: 40
