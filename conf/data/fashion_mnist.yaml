_target_: losslab.images.idx.IdxData
data_dir: ${paths.data}
size: 28
channels: 1
batch_size: 32  # for each process
num_workers: 0
train_size: null  # an int counts samples, a float is a share, and null takes all that is left
val_size: 5000
split_seed: 0
folds: null  # k-fold cross-validation, in place of val_size
fold: null
