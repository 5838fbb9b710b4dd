"""AlexNet, at any width."""
