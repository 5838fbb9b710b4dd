"""Pure functions over numbers. Nothing here imports torch or Lightning."""
