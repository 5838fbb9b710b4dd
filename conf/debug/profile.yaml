# @package _global_
# Trains for one epoch, then prints the time spent in each of Lightning's hooks
trainer:
  max_epochs: 1
  profiler: simple
