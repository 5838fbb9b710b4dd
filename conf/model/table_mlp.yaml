_target_: losslab.tables.model.table_mlp
hidden: [256, 128]
dropout: 0.1
waves: 16  # learnt sine waves of each numeric column; 0 is a plain MLP
frequency: 4.0  # their spread at the start
