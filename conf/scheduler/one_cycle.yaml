# The peak learning rate is optimizer.lr.
_target_: losslab.callbacks.Schedule
name: OneCycleLR
interval: step
pct_start: 0.3
