"""Classifier and Regressor hold the step logic. A model subclasses one and sets `self.net`."""

from losslab.models.optimizers import OptimizerConfig
from losslab.models.supervised import Classifier, Regressor

__all__ = ["Classifier", "OptimizerConfig", "Regressor"]
