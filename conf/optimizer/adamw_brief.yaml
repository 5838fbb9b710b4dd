# Averages over fewer steps, for a transformer that trains for a few hundred.
defaults:
  - adamw_fused
  - _self_

betas: [0.8, 0.95]
