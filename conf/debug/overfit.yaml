# @package _global_
# Trains on the same three batches repeatedly. A working model gets the train loss near zero.
test: false
trainer:
  max_epochs: 100
  overfit_batches: 3
