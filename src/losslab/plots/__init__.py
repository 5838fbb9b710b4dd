"""Numbers in, matplotlib Figure out. Nothing here imports torch or Lightning."""
