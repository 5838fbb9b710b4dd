r2:
  _target_: torchmetrics.R2Score
