# @package _global_
# A character transformer, trained by steps; needs data.file=FILE
defaults:
  - override /data: text
  - override /model: text
  - override /optimizer: adamw_brief
  - override /scheduler: warmup_cosine
  - _self_

optimizer:
  lr: 0.003

trainer:
  max_epochs: -1
  max_steps: 300
  val_check_interval: 60
  check_val_every_n_epoch: null

callbacks:
  text_sample:
    _target_: losslab_examples.text.sample.TextSample
