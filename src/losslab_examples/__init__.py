"""The project's own models, data and figures, in a folder for each task."""
