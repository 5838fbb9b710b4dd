wandb:
  _target_: pytorch_lightning.loggers.WandbLogger
  project: losslab
  group: ${name}
  offline: false
