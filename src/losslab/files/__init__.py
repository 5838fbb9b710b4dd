"""Safe file output: atomic writes, and CSV that a spreadsheet will not run as formulas."""
