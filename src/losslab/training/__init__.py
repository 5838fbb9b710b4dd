"""From a config to a finished run: build the objects, launch the ranks, fit and record."""
