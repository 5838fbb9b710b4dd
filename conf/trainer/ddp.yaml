defaults:
  - default
  - _self_

accelerator: gpu
devices: auto  # all of them
strategy: ddp
