# Any scheduler: scheduler=torch scheduler.name=StepLR +scheduler.step_size=3
_target_: losslab.callbacks.Schedule
name: ???
interval: epoch  # or step
