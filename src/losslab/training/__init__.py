"""`train` and `resume`: from a config to a finished run. Start reading at train.py and fit.py."""
