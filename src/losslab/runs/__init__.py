"""The run folder: its files, its lock and its older formats."""

SWEEP_FILE = "sweep.json"  # A folder that has this file is a sweep, with a run in each subfolder.
