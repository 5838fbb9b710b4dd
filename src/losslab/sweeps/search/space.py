"""Hydra's sweep syntax as Optuna's distributions."""

from collections.abc import Callable
from functools import partial
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from optuna import Trial

from losslab.errors import require

Suggest = Callable[[Trial], Any]


def suggester(override: Override) -> Suggest:
    """A function that has a trial choose the override's value."""
    name, sweep = override.get_key_element(), override.value()
    if isinstance(sweep, IntervalSweep):
        low, high, log = sweep.start, sweep.end, "log" in sweep.tags
        assert low is not None and high is not None
        require(low <= high, f"{override.input_line}: the interval ends before it starts")
        require(low > 0 or not log, f"{override.input_line}: a log interval must be above 0")
        if isinstance(low, int) and isinstance(high, int):
            return partial(Trial.suggest_int, name=name, low=low, high=high, log=log)
        return partial(Trial.suggest_float, name=name, low=low, high=high, log=log)
    if isinstance(sweep, RangeSweep) and not sweep.shuffle:
        start, stop, step = sweep.start, sweep.stop, sweep.step
        assert start is not None and stop is not None
        require(step > 0 and start < stop, f"{override.input_line}: the range must rise")
        # The end is a value too, as it is in Hydra's own Optuna sweeper.
        whole = all(isinstance(each, int) for each in (start, stop, step))
        suggest: Any = Trial.suggest_int if whole else Trial.suggest_float
        return partial(suggest, name=name, low=start, high=stop, step=step)
    choices = list(override.sweep_string_iterator())
    if getattr(sweep, "shuffle", False):
        choices.sort()  # a study that goes on must find them as they were
    return partial(Trial.suggest_categorical, name=name, choices=choices)
