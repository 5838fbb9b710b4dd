"""Many runs from one command: sweeps (`train -m`), and searches in `search/`."""
