"""The text example: a character-level language model, trained for a set number of steps."""
