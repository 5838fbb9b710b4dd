"""Training on images with no code: folders of images, MNIST-style files and pretrained networks."""
