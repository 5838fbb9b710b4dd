_target_: torch.optim.Adam
lr: 0.001
weight_decay: 0.0
fused: null  # true runs each update as one kernel, which is faster and equal up to rounding
