# @package _global_
# One epoch, then the time spent in each of Lightning's hooks
trainer:
  max_epochs: 1
  profiler: simple
