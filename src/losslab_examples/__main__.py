"""Runs the `losslab` command when this package is started with `python -m`."""

from losslab.cli import main

if __name__ == "__main__":
    main()
