"""A line fitted by gradient descent, and its loss surface."""
