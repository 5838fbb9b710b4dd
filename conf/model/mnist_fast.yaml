_target_: losslab_examples.mnist.model.FastCNN
widths: [16, 48, 256]  # the channels of the two convolutions, then the dense layer's units
label_smoothing: 0.1
