# The settings mean what they do in Keras's ReduceLROnPlateau.
_target_: losslab.callbacks.Plateau
monitor: val/loss
factor: 0.5
patience: 5  # validations without improvement before the learning rate is reduced
min_delta: 0.0001
cooldown: 0
min_lr: 0.0
