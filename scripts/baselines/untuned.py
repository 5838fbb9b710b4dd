"""Wraps a network from networks.py in a `Classifier`, as a user of the template would."""

import networks

from losslab.models import Classifier


class Untuned(Classifier):
    def __init__(self, input_shape, name, optimizer=None):
        super().__init__(input_shape, optimizer)
        self.net = getattr(networks, name)()
