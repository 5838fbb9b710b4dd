"""The process around a run: its ranks, signals, SLURM job, random state and speed settings."""
