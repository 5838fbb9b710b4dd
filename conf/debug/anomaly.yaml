# @package _global_
# Stops at the operation that first makes a NaN, with its traceback
trainer:
  max_epochs: 1
  detect_anomaly: true
