_target_: losslab_examples.alexnet.model.AlexNet
width: 1.0
dropout: 0.5
init: glorot
