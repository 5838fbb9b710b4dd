_target_: losslab.data.image_folder.ImageFolderData
root: ???  # a folder for each class, with or without train/, val/ and test/ above them
size: 64  # pictures are stretched to this square
channels: 3
batch_size: 32  # for each process
num_workers: 2
train_size: null  # an int counts samples, a float is a share, and null takes all that is left
val_size: 0.1  # unless there is a val/
test_size: 0.1  # unless there is a train/
split_seed: 0
folds: null  # k-fold cross-validation, in place of val_size
fold: null
