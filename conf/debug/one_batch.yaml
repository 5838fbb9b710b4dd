# @package _global_
# One batch each of training, validation and testing
trainer:
  max_epochs: 1
  limit_train_batches: 1
  limit_val_batches: 1
  limit_test_batches: 1
