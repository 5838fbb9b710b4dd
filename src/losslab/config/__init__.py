"""Checks on a composed config, and overrides for a saved one. Nothing here imports torch."""
