"""The probes behind `losslab check`, one a file. `lab.py` is what they all work with.

A probe watches what a step does, and never reads its code.
"""
