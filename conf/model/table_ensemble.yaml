_target_: losslab.tables.ensemble.table_ensemble
hidden: [64, 64, 64]  # the widths of the layers that all members share
members: 8
dropout: 0.0
bins: 48  # linear pieces per numeric column; a table with hundreds of them gets fewer
embedding: 4  # learned values per numeric column; likewise
class_weights: null  # balanced gives every class the same total weight in the loss, in all splits
