_target_: losslab_examples.fence.data.FenceData
function: arc  # diagonal, arc or saddle
split: fence  # fence validates between the training strips; random, inside them (hides overfitting)
train_size: 800
val_size: 200
split_seed: 0
steps_per_epoch: 100  # Each step uses all training points.
