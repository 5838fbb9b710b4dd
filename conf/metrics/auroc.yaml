auroc:
  _target_: torchmetrics.classification.MulticlassAUROC
  average: weighted  # a macro mean would count each absent class as 0
