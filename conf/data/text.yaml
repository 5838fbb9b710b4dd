_target_: losslab_examples.text.data.TextData
file: ???  # a UTF-8 text file; its last 10% is the validation set
context: 64  # the context length, in characters
batch_size: 12
