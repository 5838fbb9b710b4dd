"""Refuses overrides of the optimizer that would have no effect."""

import logging
from collections.abc import Sequence

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from losslab.config import RunConfig
from losslab.errors import IgnoredOverride
from losslab.training.make import target_of

log = logging.getLogger(__name__)


class OptimizerCheck(Callback):
    """Refuses `optimizer` overrides that the module's own optimizer does not follow."""

    needs_every_step = False

    def __init__(self, config: RunConfig, overrides: Sequence[str]) -> None:
        self.node = config.get("optimizer") or {}
        self.overrides = [item for item in overrides if item.lstrip("+").startswith("optimizer")]

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        for override in self.overrides:
            name = override.partition("=")[0].partition(".")[2]
            if not any(self.follows(optimizer, name) for optimizer in trainer.optimizers):
                reason = f"{type(module).__name__} builds its own optimizer"
                raise IgnoredOverride(f"{override} has no effect: {reason}")
        if self.node and not all(self.follows(trainer.optimizers[0], name) for name in self.node):
            log.info("%s builds its own optimizer, not the config's", type(module).__name__)

    def follows(self, optimizer: torch.optim.Optimizer, name: str) -> bool:
        """Whether the optimizer has the config's value for one key. "" stands for its class."""
        target = target_of("optimizer", self.node)
        if not isinstance(target, type):  # We cannot know what a function does with its arguments.
            return True
        if name in ("", "_target_"):
            return type(optimizer) is target
        if name.startswith("_") or self.node.get(name) is None:  # The key is Hydra's, or unset.
            return True
        actual = optimizer.defaults.get(name)
        return self.node.get(name) == (list(actual) if isinstance(actual, tuple) else actual)
