_target_: losslab.tables.model.table_mlp
hidden: [256, 128]
dropout: 0.1
waves: 16  # learned periodic (sine) features per numeric column; 0 gives a plain MLP
frequency: 4.0  # the standard deviation of their initial frequencies
