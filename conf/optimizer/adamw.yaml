_target_: torch.optim.AdamW
lr: 0.001
weight_decay: 0.01
fused: null  # true runs each update as one kernel, which is faster and equal up to rounding
