f1:  # num_classes comes from the data
  _target_: torchmetrics.classification.MulticlassF1Score
  average: macro
