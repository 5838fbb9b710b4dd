# No augmentation.
