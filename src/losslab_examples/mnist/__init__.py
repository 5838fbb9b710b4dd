"""The MNIST example: two small CNNs for handwritten digits."""
