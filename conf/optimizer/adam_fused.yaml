defaults:
  - adam
  - _self_

fused: true
