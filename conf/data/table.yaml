_target_: losslab.tables.data.TableData
file: ???  # CSV
target: ???  # a column, or a list of numeric ones
task: null  # classification or regression; null goes by the target's values
ignore: []  # columns
keep: []  # columns that would be taken for identifiers
group: null  # a column, such as the patient, whose rows stay on one side of each split
batch_size: null  # null is a hundredth of the training rows, from 16 to 1024
train_size: null  # an int counts rows, a float is a share, and null takes all that is left
val_size: 0.1
test_size: 0.1
split_seed: 0
folds: null  # k-fold cross-validation, in place of val_size
fold: null
