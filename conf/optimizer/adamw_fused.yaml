defaults:
  - adamw
  - _self_

fused: true
