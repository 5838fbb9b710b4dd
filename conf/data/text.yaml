_target_: losslab_examples.text.data.TextData
file: ???  # UTF-8; the last tenth is for validation
context: 64  # characters
batch_size: 12
