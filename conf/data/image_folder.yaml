_target_: losslab.images.folder.ImageFolderData
root: ???  # has one folder per class, either directly or inside train/, val/ and test/
folders: null  # null reads the layout; or classes; or each split's folder, as {train: a, test: b}
near_copies: true  # re-saved and resized copies stay in one split; false joins only identical ones
size: 64
crop: false  # true crops each image to its central square; false stretches it to a square
channels: 3
batch_size: 32  # per process
num_workers: null  # null chooses by CPU count; with up to 4 cores and all images cached, it is 0
cache_mb: 4000  # per process, for decoded images; those that do not fit are decoded on every use
train_size: null  # a number of samples (int), a fraction (float), or null for all that remain
val_size: 0.1  # ignored if root has a val/ folder
test_size: 0.1  # ignored if root has a train/ folder
split_seed: 0
folds: null  # the k of k-fold cross-validation, which replaces val_size
fold: null  # which fold is the validation set
