_target_: toy.ToyClassifier
width: 4
dropout: 0.2
