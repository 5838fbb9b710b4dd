# Only the model's own.
