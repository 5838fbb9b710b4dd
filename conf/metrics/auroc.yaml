auroc:
  _target_: torchmetrics.classification.MulticlassAUROC
  average: weighted  # A macro average would score each class that has no samples as 0.
