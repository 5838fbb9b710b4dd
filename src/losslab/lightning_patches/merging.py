"""Turns what each rank has logged on its share of the batches into one process's values."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any

import torch
import torchmetrics.metric
from pytorch_lightning import Trainer
from pytorch_lightning.trainer.connectors.logger_connector.result import (
    _Metadata,
    _ResultCollection,
    _ResultMetric,
    _Sync,
)
from pytorch_lightning.utilities import move_data_to_device
from torch import nn
from torchmetrics import Metric

from losslab.lightning_patches.fast_logging import Mean
from losslab.lightning_patches.typed import typed_trainer
from losslab.process.ranks import from_ranks, from_replicas

MOST_METRICS = 1000  # in one container: a longer one holds something else
DESCRIPTION = ("fx", "name", "logger", "on_step", "add_dataloader_idx", "dataloader_idx")


def merge_logged(trainer: Trainer, results: _ResultCollection, done: set[str], add: bool) -> None:
    """Settle each logged number that is not `done` yet, whatever its `sync_dist` says.

    With `add`, the ranks' values cover different samples. Without it, the first rank's stands.
    """
    own = {}
    for key, result in results.items():
        is_number = result.is_tensor or isinstance(result.value, Mean)
        if is_number and result.meta.on_epoch and key not in done:
            description = {name: getattr(result.meta, name) for name in DESCRIPTION}
            own[key] = (description, result.meta.reduce_fx.__name__, *total_of(result))
    ranks = from_replicas(trainer, own)
    for key in dict.fromkeys(key for rank in ranks for key in rank):
        parts = [rank[key] for rank in ranks if key in rank]
        description, reduction, *_ = parts[0]
        _, _, totals, weights = zip(*(parts if add else parts[:1]), strict=True)
        values = torch.tensor(totals, dtype=torch.float64)
        value = values.sum() / sum(weights) if reduction == "mean" else getattr(values, reduction)()
        if key not in results:  # none of this rank's batches logged it
            meta = _Metadata(**description, _sync=_Sync())
            results[key] = _ResultMetric(meta, is_tensor=True)
        results[key]._computed = value.to(trainer.strategy.root_device, torch.get_default_dtype())
        done.add(key)


def total_of(result: _ResultMetric) -> tuple[float, float]:
    """For a mean, its weighted sum and its weight."""
    if isinstance(mean := result.value, Mean):
        weight = sum(each for _, each in mean.queue)
        return float(mean.compute()) * weight, weight
    return float(result.value), float(getattr(result, "cumulated_batch_size", 1))


def metrics_in(trainer: Trainer) -> dict[str, Metric]:
    """The torchmetrics of the module and the callbacks, also those in plain dicts and lists."""
    found: dict[str, Metric] = {}

    def search(name: str, value: object, depth: int) -> None:
        if isinstance(value, nn.Module):
            parts = value.named_modules(prefix=name)
            found.update({key: part for key, part in parts if isinstance(part, Metric)})
        elif isinstance(value, dict | list | tuple) and depth:
            items = value.items() if isinstance(value, dict) else enumerate(value)
            for key, each in islice(items, MOST_METRICS):
                search(f"{name}.{key}", each, depth - 1)

    for place, owner in enumerate([trainer.lightning_module, *typed_trainer(trainer).callbacks]):
        search(str(place), vars(owner), depth=3)
    return dict({id(metric): (name, metric) for name, metric in found.items()}.values())


def set_states(metric: Metric, states: Mapping[str, Any]) -> None:
    for name, value in states.items():
        setattr(metric, name, value)


def copied(states: Mapping[str, Any]) -> dict[str, Any]:
    return {k: list(v) if isinstance(v, list) else v.clone() for k, v in states.items()}


@contextmanager
def uncounted(trainer: Trainer) -> Iterator[None]:
    """Undoes what the block adds to torchmetrics."""
    before = {name: copied(metric.metric_state) for name, metric in metrics_in(trainer).items()}
    yield
    for name, metric in metrics_in(trainer).items():
        set_states(metric, before.get(name) or copied(metric._defaults))


@contextmanager
def gathered_lists(trainer: Trainer, counts: dict[str, int]) -> Iterator[None]:
    """torchmetrics hangs on lists of unequal length, so these are gathered for it.

    `counts` are the metrics' updates before the evaluation. Only those with more are gathered.
    """
    metrics = metrics_in(trainer)
    updated = [
        name
        for name, metric in metrics.items()
        if metric.update_count != counts.get(name, 0)
        and metric.sync_on_compute
        and any(isinstance(state, list) for state in metric.metric_state.values())
    ]
    names = sorted(set().union(*from_ranks(updated)))
    own = {name: metrics[name].metric_state for name in names}
    ranks = from_replicas(trainer, move_data_to_device(own, "cpu"))
    for name in names:
        metric = metrics[name]
        for key, reduce in metric._reductions.items():
            parts = move_data_to_device([rank[name][key] for rank in ranks], metric.device)
            if isinstance(parts[0], list):
                setattr(metric, key, [each for part in parts for each in part])
            else:
                stacked = torch.stack(parts)
                setattr(metric, key, reduce(stacked) if callable(reduce) else stacked)
        metric._to_sync = False
    yield
    for name in names:
        metrics[name]._to_sync = True
        if metrics[name].update_called:  # and not reset meanwhile
            set_states(metrics[name], own[name])


@contextmanager
def fed_whole(trainer: Trainer, known: set[str]) -> Iterator[None]:
    """For a hook that has all the outputs: a metric that it feeds must not add up the ranks.

    Metrics that steps have fed still do. `known` collects the hook's, which may never be reset.
    """
    metrics = metrics_in(trainer)
    fed = set().union(*from_ranks([name for name in metrics if metrics[name].update_called]))
    shared = [metrics[name] for name in fed - known if metrics[name].dist_sync_fn is None]
    gather = torchmetrics.metric.gather_all_tensors
    for metric in shared:
        metric.dist_sync_fn = gather
    # The default for all others, which reaches a metric that the hook makes, too.
    vars(torchmetrics.metric)["gather_all_tensors"] = lambda tensor, group: [tensor]
    try:
        yield
    finally:
        torchmetrics.metric.gather_all_tensors = gather
        for metric in shared:
            metric.dist_sync_fn = None
    known |= {name for name, metric in metrics_in(trainer).items() if metric.update_called} - fed
