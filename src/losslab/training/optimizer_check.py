import logging
from collections.abc import Sequence

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from losslab.config import Config
from losslab.errors import require
from losslab.training.make import target_of

log = logging.getLogger(__name__)


class OptimizerCheck(Callback):
    """Refuses `optimizer` overrides that the module's own optimizer does not follow."""

    def __init__(self, config: Config, overrides: Sequence[str]) -> None:
        self.node = config.get("optimizer") or {}
        self.overrides = [item for item in overrides if item.lstrip("+").startswith("optimizer")]

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        for override in self.overrides:
            name = override.partition("=")[0].partition(".")[2]
            require(
                any(self.follows(optimizer, name) for optimizer in trainer.optimizers),
                f"{override} has no effect: {type(module).__name__} builds its own optimizer",
            )
        if self.node and not all(self.follows(trainer.optimizers[0], name) for name in self.node):
            log.info("%s builds its own optimizer, not the config's", type(module).__name__)

    def follows(self, optimizer: torch.optim.Optimizer, name: str) -> bool:
        target = target_of("optimizer", self.node)
        if not isinstance(target, type):  # a function: what it makes of its settings is unknown
            return True
        if name in ("", "_target_"):
            return type(optimizer) is target
        if name.startswith("_") or self.node.get(name) is None:  # Hydra's own, or left to torch
            return True
        actual = optimizer.defaults.get(name)
        return self.node.get(name) == (list(actual) if isinstance(actual, tuple) else actual)
