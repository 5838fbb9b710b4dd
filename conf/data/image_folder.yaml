_target_: losslab.images.folder.ImageFolderData
root: ???  # a folder for each class, with or without train/, val/ and test/ above them
size: 64
crop: false  # true takes each picture's middle square, and false stretches it to one
channels: 3
batch_size: 32  # for each process
num_workers: null  # null follows the machine's cores, and on 4 or fewer uses none for kept pictures
cache_mb: 4000  # for decoded pictures, in each process; the rest are decoded each time
train_size: null  # an int counts samples, a float is a share, and null takes all that is left
val_size: 0.1  # unless there is a val/
test_size: 0.1  # unless there is a train/
split_seed: 0
folds: null  # k-fold cross-validation, in place of val_size
fold: null
