"""A PyTorch Lightning + Hydra template whose runs explain their loss curves."""

__version__ = "0.4.0"
