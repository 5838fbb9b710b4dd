"""Validation and testing on several ranks. Lightning's own loop runs them.

losslab adds two things. Its own loaders give each sample to exactly one rank, where Lightning would
repeat a few to even out the shards. And the values that it reports cover all ranks.
"""

import math
from collections.abc import Mapping
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.trainer.connectors.data_connector import _DataConnector
from pytorch_lightning.trainer.connectors.logger_connector.result import _ResultCollection
from pytorch_lightning.trainer.states import RunningStage
from torch import Tensor
from torch.utils.data import DataLoader

from losslab.accumulator import Accumulator, merge
from losslab.curves.history import Row
from losslab.data.batches import is_our_loader, with_batches
from losslab.errors import require
from losslab.lightning_patches.sharded import is_sharded
from losslab.process.ranks import from_shards, shard_of


class UnequalShardResults(_ResultCollection):
    """Counts samples in floats. `sync_dist` averages the ranks' counts, and would round 10.5 down."""

    def update_metrics(self, key: str, value: Any, batch_size: int) -> None:
        super().update_metrics(key, value, float(batch_size))


class ShardingDataConnector(_DataConnector):
    def _prepare_dataloader(self, dataloader: object, shuffle: bool, mode: RunningStage) -> object:
        if mode.evaluating and is_our_loader(dataloader) and not dataloader.drop_last:
            if self._requires_distributed_sampler(dataloader):
                return self.shard_without_repeats(dataloader)
        return super()._prepare_dataloader(dataloader, shuffle, mode)

    def shard_without_repeats(self, loader: DataLoader) -> DataLoader:
        shard, shards = shard_of(self.trainer)
        samples, batch_size = len(loader.dataset), loader.batch_size or 1  # type: ignore[arg-type]
        require(
            samples == 0 or samples >= shards,
            f"{samples} samples cannot be evaluated on {shards} ranks: lower trainer.devices",
        )
        require(
            batch_size > 1 or samples % shards == 0 or not is_sharded(self.trainer.strategy),
            "with sharded weights, all ranks need equally many batches: use a batch size above 1",
        )
        results = self.trainer._results
        assert results is not None
        results.__class__ = UnequalShardResults
        return with_batches(loader, batches_of_shard(samples, batch_size, shard, shards))


def batches_of_shard(samples: int, batch_size: int, shard: int, shards: int) -> list[list[int]]:
    """The sample indices in each batch of one shard. Together the shards hold each index once.

    A step that talks to other ranks hangs unless all have equally many batches, so a shard that is
    one batch short splits its last batch in two.
    """
    indices = list(range(shard, samples, shards))
    batches = [indices[start : start + batch_size] for start in range(0, len(indices), batch_size)]
    most_batches = math.ceil(math.ceil(samples / shards) / batch_size)
    if len(batches) < most_batches and batch_size > 1:
        batches.append([batches[-1].pop()])
    return batches


def evaluation_values(trainer: Trainer, before: Mapping[str, Tensor]) -> Row:
    """What the validation or test that is ending has logged, as if with `sync_dist=True`.

    Lightning never removes a name from `callback_metrics`, so `before` is a copy of it from the
    start of the evaluation, to tell the new values. All ranks must call this together.
    """
    values = {
        name: float(value)
        for name, value in trainer.callback_metrics.items()
        if value is not before.get(name) and value.numel() == 1
    }
    results, not_synced = trainer._results, {}
    assert results is not None
    for result in results.values():
        name, name_with_epoch = results._forked_name(result, on_step=False)
        if name_with_epoch != name:  # `on_step=True` adds a copy that is called <name>_epoch.
            values.pop(name_with_epoch, None)
        covers_one_rank = result.is_tensor and not (result.has_reset or result.meta.sync.should)
        if covers_one_rank and name in values:
            weight = float(getattr(result, "cumulated_batch_size", 1))
            not_synced[name] = Accumulator(result.meta.reduce_fx.__name__, values[name], weight)

    shards = from_shards(trainer, (values, not_synced))
    first_values: Row = {}
    for each, _ in shards:
        first_values |= {name: value for name, value in each.items() if name not in first_values}
    return first_values | merge(each for _, each in shards)
