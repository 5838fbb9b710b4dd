_target_: toy.PlainModule
lr: 0.1
dropout: 0.0
plateau: false
