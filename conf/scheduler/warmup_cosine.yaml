# The peak is optimizer.lr.
_target_: losslab.callbacks.Schedule
name: losslab.callbacks.schedules.WarmupCosineLR
interval: step
warmup: 0.05  # an int counts optimizer steps, and a float is a share of the run
min_lr: 0.0  # at the last step
