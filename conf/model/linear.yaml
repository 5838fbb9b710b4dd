_target_: losslab.models.linear.Line
bias: false
w: 0.0  # where the descent starts
