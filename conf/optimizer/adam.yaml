_target_: torch.optim.Adam
lr: 0.001
weight_decay: 0.0
fused: null  # true takes each step in one kernel: faster, and equal up to rounding
