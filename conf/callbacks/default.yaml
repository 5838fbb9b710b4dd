# The history and checkpoint callbacks are always on, so they are not listed here.
chart:
  _target_: losslab.callbacks.LossChart
  title: ${name}
progress:
  _target_: losslab.callbacks.Progress
