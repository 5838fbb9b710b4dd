"""Translates Hydra's sweep syntax into Optuna's search distributions."""

from decimal import Decimal
from functools import partial
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from optuna import Trial

from losslab.errors import require

Suggest = partial[Any]  # One of Trial's `suggest` methods, with all arguments but the trial.


def suggester(override: Override) -> Suggest:
    """Returns a function that samples a value for this override from an Optuna trial."""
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
        # The range includes its end, as it does in Hydra's own Optuna sweeper.
        all_ints = all(isinstance(each, int) for each in (start, stop, step))
        suggest: Any = Trial.suggest_int if all_ints else Trial.suggest_float
        return partial(suggest, name=name, low=start, high=stop, step=step)
    choices = list(override.sweep_string_iterator())
    if getattr(sweep, "shuffle", False):
        choices.sort()  # A resumed study needs the choices in the same order as before.
    return partial(Trial.suggest_categorical, name=name, choices=choices)


def values_of(suggest: Suggest) -> list[Any]:
    """Every value that a key can take, for the samplers that try them all."""
    given = suggest.keywords
    if "choices" in given:
        return list(given["choices"])
    kind = int if suggest.func is Trial.suggest_int else float
    require(
        kind is int or "step" in given,
        f"{given['name']}: this sampler tries every value, so give a list or a range, not an "
        "interval. hydra.sweeper.params=null drops the keys of the search's file",
    )
    # With floats, 0.1 + 2 * 0.1 would be more than 0.3.
    low, high, step = (Decimal(str(given.get(name, 1))) for name in ("low", "high", "step"))
    return [kind(low + index * step) for index in range(int((high - low) / step) + 1)]
