"""Two small CNNs for handwritten digits."""
