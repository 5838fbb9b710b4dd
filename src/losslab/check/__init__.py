"""The probes behind `losslab check`: short experiments that look for causes of bad training.

Each probe is a file with a function `probe(ctx)` that yields findings, and `run.py` lists them.
A probe observes what the module's step computes, and never reads its source code.
"""
