_target_: losslab.callbacks.Schedule
name: CosineAnnealingLR
interval: epoch
eta_min: 0.0
