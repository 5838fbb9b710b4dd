# AdamW as it suits the table ensemble.
defaults:
  - adamw_fused
  - _self_

weight_decay: 0.05
betas: [0.9, 0.99]
