_target_: losslab.images.idx.IdxData
data_dir: ${paths.data}
size: 28
channels: 1
batch_size: 32  # per process
num_workers: 0
train_size: null  # a number of samples (int), a fraction (float), or null for all that remain
val_size: 5000
split_seed: 0
folds: null  # the k of k-fold cross-validation, which replaces val_size
fold: null  # which fold is the validation set
