"""Training on a table with no code: reading the file, encoding its columns, and the model."""
