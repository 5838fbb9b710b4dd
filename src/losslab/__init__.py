"""A PyTorch Lightning + Hydra template whose runs explain their loss curves."""
