# Any other argument of Lightning's Trainer can be added with a +, as in +trainer.benchmark=true.
_target_: pytorch_lightning.Trainer
accelerator: auto  # the best available device
devices: 1
num_nodes: 1
strategy: auto  # the name of a Lightning strategy, or a config with a _target_
precision: 32-true
max_epochs: 10
max_steps: -1
gradient_clip_val: null
accumulate_grad_batches: 1
val_check_interval: null  # batches (int), a fraction of an epoch (float), or null for epoch end
check_val_every_n_epoch: 1  # null lets val_check_interval count across epochs
num_sanity_val_steps: 2
limit_train_batches: null
limit_val_batches: null
limit_test_batches: null
log_every_n_steps: 50
