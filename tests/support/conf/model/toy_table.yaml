_target_: toy.ToyRegressor
