# AdamW with lower betas, for a transformer that trains for only a few hundred steps.
defaults:
  - adamw_fused
  - _self_

betas: [0.8, 0.95]
