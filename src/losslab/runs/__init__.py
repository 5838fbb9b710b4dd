"""The run folder, and the histories of other programs. Reading them needs no torch."""
