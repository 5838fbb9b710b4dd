_target_: losslab_examples.mnist.model.FastCNN
widths: [16, 48, 256]  # two convolutions and a dense layer
label_smoothing: 0.1
