defaults:
  - alexnet
  - _self_

width: 0.125
init: he
