tensorboard:
  _target_: losslab.callbacks.TensorBoard
