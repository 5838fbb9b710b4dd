_target_: losslab_examples.text.model.CharTransformer
width: 128
depth: 4
heads: 4
dropout: 0.0
