_target_: losslab.models.alexnet.AlexNet
width: 1.0
dropout: 0.5
init: glorot
