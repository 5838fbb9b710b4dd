# @package _global_
# The same three batches again and again: a sound model takes the train loss near zero
test: false
trainer:
  max_epochs: 100
  overfit_batches: 3
