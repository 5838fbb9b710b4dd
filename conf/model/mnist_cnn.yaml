_target_: losslab.models.mnist.MnistCNN
