"""Has the sampler choose a trial's settings, in a way that a resumed search repeats."""

import math
from typing import Any

import optuna
from omegaconf import DictConfig
from optuna.samplers import BaseSampler, BruteForceSampler, GridSampler

from losslab.errors import require
from losslab.sweeps.search.space import Suggest, values_of
from losslab.sweeps.search.study import build, reopen_trial


class Sampling:
    def __init__(self, config: DictConfig, space: dict[str, Suggest]) -> None:
        self.config, self.space = config, space
        # A partial object tells the sampler's class without building the sampler.
        kind = build("sampler", config, _partial_=True).func
        self.is_grid = isinstance(kind, type) and issubclass(kind, GridSampler)
        self.points: dict[str, list[Any]] = {}
        if self.is_grid or (isinstance(kind, type) and issubclass(kind, BruteForceSampler)):
            self.points = grid_of(space, config.get("search_space") or {})
        self.sampler(0)  # This refuses bad arguments before a trial is made.

    def limit(self, n_trials: int) -> int:
        """How many trials to run. A sampler that tries every point may need fewer than asked."""
        return min(n_trials, math.prod(map(len, self.points.values()))) if self.points else n_trials

    def sampler(self, number: int) -> BaseSampler:
        options: dict[str, Any] = {}
        if self.is_grid:  # Its seed shuffles the grid, and so must be the same for all trials.
            options["search_space"] = self.points
        elif self.config.get("seed") is not None:
            # With one seed for the whole study, a resume would repeat the first trials.
            options["seed"] = hash((self.config.seed, number)) % 2**32
        sampler: BaseSampler = build("sampler", self.config, **options)
        return sampler

    def ask(self, study: optuna.Study, number: int) -> optuna.Trial:
        study.sampler = self.sampler(number)
        is_new = number == len(study.get_trials(deepcopy=False))
        trial = study.ask() if is_new else reopen_trial(study, number)
        for suggest in self.space.values():
            suggest(trial)  # A trial that has a value already keeps it.
        return trial


def grid_of(space: dict[str, Suggest], given: Any) -> dict[str, list[Any]]:
    """The values to try for each key. `given` is the sampler's own `search_space`, if any."""
    name = "hydra.sweeper.sampler.search_space"
    for key in given:
        require(key in space, f"{name} has {key}, but the searched keys are {', '.join(space)}")
    grid = {}
    for key, suggest in space.items():
        grid[key] = list(given[key]) if key in given else values_of(suggest)
        if choices := suggest.keywords.get("choices"):
            grid[key] = [str(value) for value in grid[key]]  # Optuna has the choices as text.
            require(set(grid[key]) <= set(choices), f"{name}: {key} takes {', '.join(choices)}")
    return grid
