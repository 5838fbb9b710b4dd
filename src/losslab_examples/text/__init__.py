"""A character language model, trained by steps."""
