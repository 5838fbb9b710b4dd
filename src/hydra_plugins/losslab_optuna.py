"""`hydra/sweeper=optuna`. Hydra takes a sweeper only from this package, and imports it at each start."""

from dataclasses import dataclass, field
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper


@dataclass
class Settings:
    """conf/search/optuna.yaml explains them."""

    _target_: str = f"{__name__}.OptunaSweeper"
    _recursive_: bool = False
    n_trials: int = 20
    n_jobs: int = 1
    direction: str | None = None  # follows `monitor`, and may only repeat it
    sampler: dict[str, Any] = field(
        default_factory=lambda: {"_target_": "optuna.samplers.TPESampler"}
    )
    pruner: dict[str, Any] | None = None
    params: dict[str, Any] | None = field(default_factory=dict)


ConfigStore.instance().store("optuna", Settings, group="hydra/sweeper", provider="losslab")


class OptunaSweeper(Sweeper):
    def __init__(self, **settings: Any) -> None:
        pass  # they are in the config too

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self.hydra_context, self.config = hydra_context, config
        self.launcher = Plugins.instance().instantiate_launcher(
            hydra_context, task_function, config
        )

    def sweep(self, arguments: list[str]) -> None:
        from losslab.sweeps.search.trials import search

        search(self, arguments)
