"""Validation and testing on several ranks, with the results of one process.

The ranks take turns at the batches that one process would have, and their values are merged once,
at the end. Lightning would pad the shares with repeats, and report rank 0's alone.

A rank may also have to run a batch that is another's, and then what it logs does not count:
- the last few, if the step talks to other ranks, which would hang on unequal shares;
- all of them, if the module keeps outputs of its own for its epoch-end hook.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.loops import _EvaluationLoop
from pytorch_lightning.trainer import call
from pytorch_lightning.trainer.connectors.logger_connector.result import _ResultCollection
from pytorch_lightning.utilities.model_helpers import is_overridden
from pytorch_lightning.utilities.signature_utils import is_param_in_hook_signature
from torch import Tensor
from torch.utils.data import DataLoader
from torchmetrics import Metric

from losslab.lightning_patches.fast_logging import Mean
from losslab.lightning_patches.merging import (
    fed_whole,
    gathered_lists,
    merge_logged,
    metrics_in,
    uncounted,
)
from losslab.lightning_patches.sharded import is_sharded, share_buffers
from losslab.lightning_patches.shares import Chosen, batch_indices, can_share, whole_rounds
from losslab.lightning_patches.typed import typed_trainer
from losslab.process.ranks import as_only_rank, from_ranks, is_repeated, replica_of

Numbered = Iterator[tuple[int | None, Any]]  # batches; one with no number is this rank's alone
LIGHTNINGS_OWN = vars(LightningModule()).keys() - {"_buffers"}


def share_evaluation(trainer: Trainer, module: LightningModule) -> None:
    steps = (module.validation_step, module.test_step)
    pulls = any(
        is_param_in_hook_signature(each, "dataloader_iter", explicit=True) for each in steps
    )
    if trainer.world_size > 1 and not pulls:  # a step that pulls its own batches is left alone
        for loop in (
            trainer.fit_loop.epoch_loop.val_loop,
            trainer.validate_loop,
            trainer.test_loop,
        ):
            loop.__class__ = SharedEvaluation
            vars(loop).setdefault("chosen", {})
            vars(loop).setdefault("fed_by_hook", set())


class Fetcher:
    """What Lightning's loop needs of its data fetcher."""

    done = False

    def __init__(self, batches: Iterator[tuple[Any, int, int]]) -> None:
        self.batches = batches

    def __next__(self) -> tuple[Any, int, int]:
        return next(self.batches)

    def teardown(self) -> None:
        self.batches = iter(())


class SharedEvaluation(_EvaluationLoop):
    chosen: dict[int, Chosen]  # by the loader's number
    fed_by_hook: set[str]  # torchmetrics, by name

    @property
    def end_hook(self) -> str:
        return "on_test_epoch_end" if self.trainer.testing else "on_validation_epoch_end"

    def setup_data(self) -> None:
        connector = self.trainer._accelerator_connector
        self.may_share, connector.use_distributed_sampler = connector.use_distributed_sampler, False
        super().setup_data()
        connector.use_distributed_sampler = self.may_share

    def reset(self) -> None:
        trainer = self.trainer
        self._has_run, self._logged_outputs = False, []
        self._results = _ResultCollection(training=False)
        self.batch_progress.reset_on_run()
        self._data_fetcher = Fetcher(self.batches())  # type: ignore[assignment]
        self.replica, self.replicas = replica_of(trainer)
        self.leads = from_ranks(self.replica).index(self.replica) == trainer.global_rank
        self.updates = {k: v.update_count for k, v in metrics_in(trainer).items()}
        self.merged: set[str] = set()
        self.divided_by_user = self.kept_everything = False
        if is_sharded(trainer.strategy):
            share_buffers(trainer)

    # Which batches

    def batches(self) -> Iterator[tuple[Any, int, int]]:
        assert self._combined_loader is not None
        loaders: list[Any] = self._combined_loader.flattened
        limits = self.max_batches
        if not self._is_sequential:
            loaders, limits = [(batch for batch, *_ in self._combined_loader)], [max(limits)]
        for index, (loader, limit) in enumerate(zip(loaders, limits, strict=True)):
            if can_share(loader, self.may_share):
                batches = self.dealt(loader, index, int(limit))
            else:
                batches = self.as_given(islice(loader, None if limit == np.inf else int(limit)))
            for place, (number, batch) in enumerate(batches):
                yield (batch, number), place, index

    def as_given(self, batches: Iterator[Any]) -> Numbered:
        first = list(islice(batches, 1))
        repeated = is_repeated(self.trainer, first)
        self.divided_by_user |= not repeated
        before = self.kept()
        for number, batch in enumerate(chain(first, batches)):
            yield number if repeated else None, batch
        self.kept_everything |= repeated and self.kept() != before

    def dealt(self, loader: DataLoader, index: int, limit: int) -> Numbered:
        if index not in self.chosen or self.chosen[index].original is not loader:
            self.chosen[index] = Chosen(loader)
        # Rank 0's list, as another rank may have shuffled differently.
        batches = self.trainer.strategy.broadcast(batch_indices(loader, limit))
        even = whole_rounds(batches, self.replicas)
        own, last = range(self.replica, even, self.replicas), range(even, len(batches))
        before, seen = self.kept(), set()
        self.talks = True  # until a step has shown otherwise
        reader = self.chosen[index].read(batches, [*own, *last])
        for number, batch in islice(reader, len(own)):
            yield number, batch
            seen.add(number)
            # Asked early too, so that rank 0 then takes all batches in their order.
            if number == own[0] and any(from_ranks(self.kept() != before)):
                break
        else:
            together = any(from_ranks(self.talks)) or is_sharded(self.trainer.strategy)
            for number, batch in reader:
                if together or number % self.replicas == self.replica:
                    yield number, batch
                    seen.add(number)
        if any(from_ranks(self.kept() != before)):
            self.kept_everything = True
            others = [number for number in range(len(batches)) if number not in seen]
            yield from self.chosen[index].read(batches, others)

    def kept(self) -> list[str]:
        """The own attributes of the module and the callbacks, if they have a hook for the end."""
        module = self.trainer.lightning_module
        owners: list[object] = [
            callback
            for callback in typed_trainer(self.trainer).callbacks
            if is_overridden(self.end_hook, callback) and not isinstance(callback, ProgressBar)
        ]
        hooks = (self.end_hook, self.end_hook.replace("_epoch", ""), "on_train_epoch_end")
        if any(is_overridden(hook, module) for hook in hooks):
            owners.append(module)
        return [
            repr(outline({k: v for k, v in vars(owner).items() if k not in LIGHTNINGS_OWN}))
            for owner in owners
        ]

    # Counting

    def _evaluation_step(self, numbered: Any, *args: Any, **kwargs: Any) -> None:  # type: ignore[override]
        batch, number = numbered
        collectives = torch.distributed.group.WORLD._get_sequence_number_for_group  # type: ignore[union-attr]
        before = collectives()
        if self.leads and (number is None or number % self.replicas == self.replica):
            super()._evaluation_step(batch, *args, **kwargs)
        else:
            results, self._results = self._results, _ResultCollection(training=False)
            with uncounted(self.trainer):
                super()._evaluation_step(batch, *args, **kwargs)
            for key, result in self._results.items():  # all ranks must compute the same metrics
                if not (result.is_tensor or isinstance(result.value, Mean)):
                    results.setdefault(key, result)
            results.dataloader_idx, self._results = self._results.dataloader_idx, results
        self.talks = collectives() != before

    def _store_dataloader_outputs(self) -> None:
        merge_logged(self.trainer, self._results, self.merged, add=True)
        with gathered_lists(self.trainer, self.updates):
            super()._store_dataloader_outputs()

    def _on_evaluation_epoch_end(self) -> None:
        trainer = self.trainer
        with gathered_lists(trainer, self.updates), ExitStack() as whole:
            if self.kept_everything:
                whole.enter_context(as_only_rank(trainer))
                whole.enter_context(fed_whole(trainer, self.fed_by_hook))
            call._call_callback_hooks(trainer, self.end_hook)
            call._call_lightning_module_hook(trainer, self.end_hook)
            merge_logged(trainer, self._results, self.merged, add=self.divided_by_user)
            trainer._logger_connector.on_epoch_end()

    def _on_evaluation_end(self, *args: Any, **kwargs: Any) -> None:
        with gathered_lists(self.trainer, self.updates):
            super()._on_evaluation_end(*args, **kwargs)


def outline(value: Any, depth: int = 4) -> Any:
    """Enough of a value to tell whether a step has added to it."""
    if isinstance(value, Tensor | np.ndarray):
        return value.shape, repr(value.sum())
    if isinstance(value, int | float | np.number):
        return value
    if isinstance(value, str | Metric | Trainer | LightningModule) or not depth:
        return None
    if isinstance(value, Mapping):
        return len(value), [outline(each, depth - 1) for each in islice(value.values(), 100)]
    if isinstance(value, Collection):
        return len(value), [outline(each, depth - 1) for each in islice(value, 100)]
    return outline(vars(value), depth - 1) if hasattr(value, "__dict__") else None
