_target_: losslab_examples.linear.data.PointsData
train: [[1, 2], [2, 4], [3, 6]]  # [x, y]
val: [[1.5, 3], [4, 8]]
test: [[2.5, 5], [5, 10]]
