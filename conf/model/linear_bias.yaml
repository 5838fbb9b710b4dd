_target_: losslab_examples.linear.model.Line
bias: true
w: 0.5  # the initial values of w and b
b: -1.8
