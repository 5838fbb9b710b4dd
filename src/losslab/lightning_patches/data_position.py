"""How far one rank has read the training data, and how a resumed run gets back to that batch.

There are three ways. A loader that has `state_dict` is restored. Our own loaders skip ahead. Any
other loader is replayed: it is read again, from the random state with which the epoch began.
"""

import copy
import logging
import time
from itertools import islice
from typing import Any, NotRequired, TypedDict

from lightning_fabric.utilities.data import _set_sampler_epoch
from lightning_fabric.utilities.types import _Stateful
from pytorch_lightning import Trainer
from pytorch_lightning.loops.fetchers import _DataFetcher, _PrefetchDataFetcher
from torch.utils.data import DataLoader, IterableDataset

from losslab.data.batches import FullBatch, is_our_loader
from losslab.errors import Failure
from losslab.process.random_state import GLOBAL_GENERATORS, generators_of, get_state, set_state
from losslab.runs.checkpoint_files import is_plain

log = logging.getLogger(__name__)
MAX_SAVED_DRAWS = 1000  # Each takes 5 kB of the checkpoint.
MAX_SAVED_EPOCHS = 200  # Each takes 10 kB.
MAX_REPLAY_SECONDS = 60
RandomState = dict[str, Any]  # By the generator's name.


class EpochRecord(TypedDict):
    random: RandomState  # At the start of the epoch.
    batches: int  # How many were trained on.


class PositionState(TypedDict):
    random: RandomState  # Now.
    epochs: dict[int, EpochRecord]
    draws: dict[int, dict[int, Any]]  # Batch -> global generator -> its state before the fetch.
    remembers: bool  # Whether the loader may carry a hidden state from one epoch to the next.
    # Only for loaders that have `state_dict`:
    loaders: NotRequired[list[Any]]
    one_behind: NotRequired[bool]  # Whether `loaders` is from before the epoch's last batch.
    prefetched: NotRequired[list[Any] | None]


class DataPosition:
    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.epochs: dict[int, EpochRecord] = {}
        self.draws: dict[int, dict[int, Any]] = {}
        self.states_before_last_batch: list[Any] | None = None
        self.has_state_dict = self.watches_draws = self.remembers = self.is_replaying = False

    @property
    def fetcher(self) -> Any:
        return self.trainer.fit_loop._data_fetcher

    @property
    def loaders(self) -> list[Any]:
        return self.fetcher.combined_loader.flattened

    @property
    def prefetched(self) -> list[Any]:
        """The batch that Lightning reads ahead in data of unknown length, to notice its end."""
        return self.fetcher.batches if isinstance(self.fetcher, _PrefetchDataFetcher) else []

    def random_state(self) -> RandomState:
        generators = generators_of(self.loaders, self.trainer.strategy.root_device)
        return {name: get_state(generator) for name, generator in generators.items()}

    def set_random_state(self, states: RandomState) -> None:
        generators = generators_of(self.loaders, self.trainer.strategy.root_device)
        for name in generators.keys() & states.keys():
            set_state(generators[name], states[name])

    def loader_states(self) -> list[Any]:
        return copy.deepcopy([loader.state_dict() for loader in self.loaders])

    # Recording

    def start_epoch(self) -> None:
        loaders = self.loaders
        self.has_state_dict = all(isinstance(loader, _Stateful) for loader in loaders)
        # With several loaders, the shorter one shuffles again inside the epoch when it starts over.
        may_draw = len(loaders) > 1 or any(map(may_draw_inside_epoch, loaders))
        self.watches_draws = may_draw and not self.has_state_dict
        may_remember = any(is_stream(loader) or is_persistent(loader) for loader in loaders)
        self.remembers = may_remember and not self.has_state_dict
        # Earlier epochs are of use only if all of them, from the first, can be replayed.
        if not self.remembers or 0 not in self.epochs or len(self.epochs) >= MAX_SAVED_EPOCHS:
            self.epochs = {}
        self.epochs[self.trainer.current_epoch] = EpochRecord(random=self.random_state(), batches=0)
        self.draws, self.states_before_last_batch = {}, None
        self.after_last_draw = global_states() if self.watches_draws else []

    def end_batch(self) -> None:
        trained_on = self.fetcher.fetched - len(self.prefetched)
        self.epochs[self.trainer.current_epoch]["batches"] = trained_on

    def before_fetch(self) -> None:
        if self.is_replaying:
            for index, state in self.draws.get(self.fetcher.fetched, {}).items():
                set_state(GLOBAL_GENERATORS[index], state)
        elif self.watches_draws:
            self.before_this_fetch = global_states()
        elif self.has_state_dict and self.fetcher.fetched + 1 == self.fetcher.length:
            self.states_before_last_batch = self.loader_states()

    def after_fetch(self) -> None:
        """Saves a global generator's state if both the loader and the model have drawn from it.

        A replay does not run the model, so the loader would otherwise get different numbers.
        """
        if not self.watches_draws or self.is_replaying:
            return
        for index, now in enumerate(global_states()):
            before = self.before_this_fetch[index]
            if now != before:  # The loader drew.
                if before != self.after_last_draw[index]:  # So has the model, in the meantime.
                    self.draws.setdefault(self.fetcher.fetched, {})[index] = before
                self.after_last_draw[index] = now
        if len(self.draws) > MAX_SAVED_DRAWS:
            del self.draws[next(iter(self.draws))]

    def state(self) -> PositionState:
        state = PositionState(
            random=self.random_state(),
            epochs=self.epochs,
            draws=self.draws,
            remembers=self.remembers,
        )
        if self.has_state_dict:
            # Loaders disagree on whether a state from their very end means "finished" or "start
            # again", so we save the one before, and read the last batch again on a resume.
            state["loaders"] = self.states_before_last_batch or self.loader_states()
            state["one_behind"] = self.states_before_last_batch is not None
            state["prefetched"] = self.prefetched if is_plain(self.prefetched) else None
        return state

    # Resuming

    def replay_finished_epochs(self, state: PositionState) -> None:
        epoch, deadline = self.trainer.current_epoch, time.monotonic() + MAX_REPLAY_SECONDS
        self.epochs = {number: each for number, each in state["epochs"].items() if number < epoch}
        if "loaders" in state:
            if epoch not in state["epochs"]:
                self.restore_loaders(state, at_end_of_epoch=True)
        elif state["remembers"] and epoch > 0:
            done = (self.replay(number, each, deadline) for number, each in self.epochs.items())
            if not (0 in self.epochs and all(done)):
                log.warning(
                    "The earlier epochs are too long to read again. Training goes on, but random "
                    "augmentations may differ from those of a run that was never interrupted."
                )
        self.set_random_state(state["random"])

    def go_to_batch(self, state: PositionState) -> None:
        """Starts the epoch's iterator, and advances it to the batch after the checkpoint."""
        epoch = self.trainer.current_epoch
        self.epochs[epoch], self.draws = state["epochs"][epoch], state["draws"]
        if "loaders" in state:
            self.restore_loaders(state, at_end_of_epoch=False)
            self.fetcher.fetched = self.epochs[epoch]["batches"] + len(self.prefetched)
        else:
            self.replay(epoch, self.epochs[epoch], deadline=float("inf"))
            self.after_last_draw = global_states()
        self.set_random_state(state["random"])

    def restore_loaders(self, state: PositionState, at_end_of_epoch: bool) -> None:
        for loader, saved in zip(self.loaders, state["loaders"], strict=True):
            loader.load_state_dict(saved)
        if state["one_behind"]:
            next(iter(self.fetcher.combined_loader), None)
        elif not at_end_of_epoch and state["prefetched"]:
            _DataFetcher.__iter__(self.fetcher)  # The base class's method reads nothing ahead.
            self.fetcher.batches = list(state["prefetched"])
        elif not at_end_of_epoch:
            if state["prefetched"] is None:
                log.warning("One batch is skipped: it had been read ahead, and could not be saved.")
            iter(self.fetcher)

    def replay(self, epoch: int, record: EpochRecord, deadline: float) -> bool:
        """Reads an epoch's batches again and drops them. Returns False if time ran out first."""
        fetcher, self.is_replaying = self.fetcher, True
        for loader in self.loaders:
            _set_sampler_epoch(loader, epoch)
        self.set_random_state(record["random"])
        if epoch > 0:  # Lightning has started the iterator of epoch 0 already.
            iter(fetcher)
        left = record["batches"] - self.skip(record["batches"])
        fetch = next if isinstance(fetcher, _PrefetchDataFetcher) else _DataFetcher.__next__
        try:
            while left and time.monotonic() < deadline:
                fetch(fetcher)
                left -= 1
        except StopIteration:
            raise Failure(f"the training data is shorter than it was in epoch {epoch}") from None
        self.is_replaying = False
        return not left

    def skip(self, batches: int) -> int:
        """Passes over batches of our own loader without loading them, and returns how many."""
        if len(self.loaders) > 1 or not is_our_loader(self.loaders[0]):
            return 0
        [iterator] = self.fetcher.combined_loader._iterator.iterators
        sent_to_workers = iterator._send_idx if self.loaders[0].num_workers else 0
        count = sum(1 for _ in islice(iterator._sampler_iter, max(0, batches - sent_to_workers)))
        self.fetcher.fetched += count
        return count


def global_states() -> list[Any]:
    return [get_state(generator) for generator in GLOBAL_GENERATORS]


def is_stream(loader: object) -> bool:
    """Whether the user's own `__iter__` produces the batches, in this process."""
    if isinstance(loader, DataLoader):
        return isinstance(loader.dataset, IterableDataset) and not loader.num_workers
    return not isinstance(loader, FullBatch | list)


def may_draw_inside_epoch(loader: object) -> bool:
    """Whether its order may depend on later random numbers. torch's samplers draw at the start."""
    samplers = (loader.sampler, loader.batch_sampler) if isinstance(loader, DataLoader) else ()
    from_torch = (type(each).__module__.startswith(("torch.", "builtins")) for each in samplers)
    return is_stream(loader) or not all(from_torch)


def is_persistent(loader: object) -> bool:
    return isinstance(loader, DataLoader) and loader.persistent_workers
