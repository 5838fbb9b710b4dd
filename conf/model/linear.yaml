_target_: losslab_examples.linear.model.Line
bias: false
w: 0.0  # the initial value
