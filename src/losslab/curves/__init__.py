"""A run's history, its diagnosis and its loss chart. Nothing here imports torch or Lightning."""
