# The history and the checkpoints are always on.
chart:
  _target_: losslab.callbacks.LossChart
  title: ${name}
progress:
  _target_: losslab.callbacks.Progress
