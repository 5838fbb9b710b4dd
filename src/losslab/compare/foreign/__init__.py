"""Reads the training logs of other programs, such as Keras, W&B and TensorBoard.

`sources` finds the files, `formats` parses each into a table, `columns` picks the table's losses,
and `rows` turns it into histories like those of our own runs.
"""
