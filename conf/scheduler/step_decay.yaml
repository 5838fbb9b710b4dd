_target_: losslab.callbacks.StepDecay
drop: 0.5
every: 10  # epochs
