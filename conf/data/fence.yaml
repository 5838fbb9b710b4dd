_target_: losslab_examples.fence.data.FenceData
function: arc  # diagonal, arc or saddle
split: fence  # random validates on the training columns, which hides the failure
train_size: 800
val_size: 200
split_seed: 0
steps_per_epoch: 100  # each on all training points
