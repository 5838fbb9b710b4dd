_target_: losslab.callbacks.StepDecay
drop: 0.5  # the factor that multiplies the learning rate
every: 10  # epochs
