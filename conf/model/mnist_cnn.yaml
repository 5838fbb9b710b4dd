_target_: losslab_examples.mnist.model.MnistCNN
