defaults:
  - fashion_mnist  # the same settings
  - _self_

_target_: losslab_examples.mnist.data.MNISTData
