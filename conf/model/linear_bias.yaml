_target_: losslab.models.linear.Line
bias: true
w: 0.5  # where the descent starts
b: -1.8
