_target_: toy.PlainData
