# Linear warmup, then cosine decay. The peak learning rate is optimizer.lr.
_target_: losslab.callbacks.Schedule
name: losslab.callbacks.schedules.WarmupCosineLR
interval: step
warmup: 0.05  # a number of optimizer steps (int), or a fraction of the run (float)
min_lr: 0.0  # at the last step
