"""Histories that other programs wrote. `formats` reads each into a table, and `rows` reads that."""
