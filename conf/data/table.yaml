_target_: losslab.tables.data.TableData
file: ???  # a CSV, Parquet or Excel file
target: ???  # the column to predict, or a list of numeric columns
task: null  # classification or regression; null infers it from the target's values
ignore: []  # columns to leave out of the inputs
keep: []  # columns to use as inputs even though they look like identifiers
group: null  # a column, such as a patient ID; rows with the same value stay in the same split
time: null  # a column whose latest rows are held out; null looks for one, and false splits at random
types: null  # column -> number, category, date or time, where the cells leave a doubt
decimal: null  # point or comma, for every column whose cells fit both
header: null  # false calls the columns 1, 2 and so on; null asks if the header looks like data
quotes: null  # false reads quotation marks as plain text; null asks if one joins rows
batch_size: null  # null follows from steps_per_epoch, within 32 to 1024
steps_per_epoch: 25
train_size: null  # a number of rows (int), a fraction (float), or null for all that remain
val_size: 0.1
test_size: 0.1
split_seed: 0
folds: null  # the k of k-fold cross-validation, which replaces val_size
fold: null  # which fold is the validation set
