_target_: toy.ToyTable
