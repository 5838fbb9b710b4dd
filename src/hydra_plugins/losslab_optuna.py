"""The Hydra plugin behind `hydra/sweeper=optuna`.

Hydra accepts a sweeper only from the `hydra_plugins` package, which it imports at every start.
The search itself is therefore imported only when a sweep begins.
"""

from dataclasses import dataclass, field
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper


@dataclass
class Settings:
    """The sweeper's config keys, which conf/search/optuna.yaml explains."""

    _target_: str = f"{__name__}.OptunaSweeper"
    _recursive_: bool = False
    n_trials: int = 20
    n_jobs: int = 1
    direction: str | None = None  # `monitor.mode` decides; a value here must agree with it
    sampler: dict[str, Any] = field(
        default_factory=lambda: {"_target_": "optuna.samplers.TPESampler"}
    )
    pruner: dict[str, Any] | None = None
    params: dict[str, Any] | None = field(default_factory=dict)


ConfigStore.instance().store("optuna", Settings, group="hydra/sweeper", provider="losslab")


class OptunaSweeper(Sweeper):
    def __init__(self, **settings: Any) -> None:
        pass  # The search reads the same settings from the config that `setup` receives.

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self.hydra_context, self.config = hydra_context, config
        self.launcher = Plugins.instance().instantiate_launcher(
            hydra_context, task_function, config
        )

    def sweep(self, arguments: list[str]) -> None:
        from losslab.sweeps.search.trials import search

        search(self, arguments)
