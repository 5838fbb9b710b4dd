_target_: losslab_examples.linear.model.Line
bias: true
w: 0.5  # where the descent starts
b: -1.8
