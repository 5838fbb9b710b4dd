_target_: torch.optim.AdamW
lr: 0.001
weight_decay: 0.01
fused: null  # true takes each step in one kernel: faster, and equal up to rounding
