defaults:
  - fashion_mnist  # the same settings
  - _self_

_target_: losslab.data.mnist.MNISTData
