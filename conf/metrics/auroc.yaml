auroc:
  _target_: torchmetrics.classification.MulticlassAUROC
