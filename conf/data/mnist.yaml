defaults:
  - fashion_mnist  # MNIST takes the same settings.
  - _self_

_target_: losslab_examples.mnist.data.MNISTData
