"""The linear example: a line fitted by gradient descent, and its loss surface."""
