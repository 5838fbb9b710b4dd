# @package _global_
# A pretrained network on your own images; needs data.root=DIR and the pretrained extra
defaults:
  - override /data: image_folder
  - override /model: pretrained
  - override /augment: light
  - override /optimizer: adamw_fused
  - override /scheduler: warmup_cosine
  - _self_

data:
  size: 224
  crop: true
  drop_lone: true  # batch norm cannot train on an epoch's last batch if that is one image

optimizer:
  lr: 0.002

trainer:
  max_epochs: 10
