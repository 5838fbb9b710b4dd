"""Where the training data stands on one rank, and how a resumed run gets there again."""

import copy
import logging
import time
from itertools import islice
from typing import Any

from lightning_fabric.utilities.data import _set_sampler_epoch
from lightning_fabric.utilities.types import _Stateful
from pytorch_lightning import Trainer
from pytorch_lightning.loops.fetchers import _DataFetcher, _PrefetchDataFetcher
from torch.utils.data import DataLoader, IterableDataset

from losslab.data.batches import FullBatch, can_skip
from losslab.errors import Failure
from losslab.process.random_state import GLOBAL, generators_of, get_state, set_state
from losslab.runs.checkpoint_files import is_plain

log = logging.getLogger(__name__)
MAX_DRAWS = 1000  # 5 kB each
MAX_EPOCHS = 200  # 10 kB each
MAX_REPLAY_SECONDS = 60


class Position:
    """A loader with `state_dict` is restored, ours skip ahead, and any other is read again.

    Reading again gives the same batches because each epoch's start has its random state on record.
    """

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.epochs: dict[int, dict[str, Any]] = {}  # -> "random" at its start, "batches" taken
        self.draws: dict[int, dict[int, Any]] = {}  # this epoch's: batch -> generator -> state
        self.before_last: list[Any] | None = None  # the loaders' states, one batch from the end
        self.stateful = self.watched = self.remembers = self.replaying = False

    @property
    def fetcher(self) -> Any:
        return self.trainer.fit_loop._data_fetcher

    @property
    def loaders(self) -> list[Any]:
        return self.fetcher.combined_loader.flattened

    @property
    def prefetched(self) -> list[Any]:
        """Lightning reads data of unknown length one batch ahead, to tell which is the last."""
        return self.fetcher.batches if isinstance(self.fetcher, _PrefetchDataFetcher) else []

    def random_state(self) -> dict[str, Any]:
        generators = generators_of(self.loaders, self.trainer.strategy.root_device)
        return {name: get_state(generator) for name, generator in generators.items()}

    def set_random_state(self, states: dict[str, Any]) -> None:
        generators = generators_of(self.loaders, self.trainer.strategy.root_device)
        for name in generators.keys() & states.keys():
            set_state(generators[name], states[name])

    def loader_states(self) -> list[Any]:
        return copy.deepcopy([loader.state_dict() for loader in self.loaders])

    # Recording

    def start_epoch(self) -> None:
        self.stateful = all(isinstance(loader, _Stateful) for loader in self.loaders)
        # Several loaders may shuffle again inside an epoch, when the shorter one starts over.
        may_draw = len(self.loaders) > 1 or any(map(draws_as_it_goes, self.loaders))
        self.watched = may_draw and not self.stateful
        # Streams and persistent workers can carry a state of their own from epoch to epoch.
        remembers = not self.stateful and any(
            is_stream(each) or is_persistent(each) for each in self.loaders
        )
        if not remembers or 0 not in self.epochs or len(self.epochs) >= MAX_EPOCHS:
            self.epochs = {}
        self.epochs[self.trainer.current_epoch] = {"random": self.random_state(), "batches": 0}
        self.remembers, self.draws, self.before_last = remembers, {}, None
        self.after = global_states() if self.watched else []

    def end_batch(self) -> None:
        taken = self.fetcher.fetched - len(self.prefetched)
        self.epochs[self.trainer.current_epoch]["batches"] = taken

    def before_fetch(self) -> None:
        if self.replaying:
            for index, state in self.draws.get(self.fetcher.fetched, {}).items():
                set_state(GLOBAL[index], state)
        elif self.watched:
            self.before = global_states()
        elif self.stateful and self.fetcher.fetched + 1 == self.fetcher.length:
            self.before_last = self.loader_states()

    def after_fetch(self) -> None:
        """A stream may share a generator with the model, whose draws a replay does not make."""
        if self.watched and not self.replaying:
            now = global_states()
            for index, before in enumerate(self.before):
                if now[index] != before:  # the stream drew
                    if before != self.after[index]:  # and so has something else, since it last did
                        self.draws.setdefault(self.fetcher.fetched, {})[index] = before
                    self.after[index] = now[index]
            if len(self.draws) > MAX_DRAWS:
                del self.draws[next(iter(self.draws))]

    def state(self) -> dict[str, Any]:
        state = {"random": self.random_state(), "epochs": self.epochs, "draws": self.draws}
        if self.stateful:
            # What a loader does with a state from its very end is anybody's guess.
            state["loaders"] = self.before_last or self.loader_states()
            state["one_behind"] = self.before_last is not None
            state["prefetched"] = self.prefetched if is_plain(self.prefetched) else None
        return state | {"remembers": self.remembers}

    # Resuming

    def replay_finished_epochs(self, state: dict[str, Any]) -> None:
        epoch, deadline = self.trainer.current_epoch, time.monotonic() + MAX_REPLAY_SECONDS
        self.epochs = {number: each for number, each in state["epochs"].items() if number < epoch}
        if "loaders" in state:
            if epoch not in state["epochs"]:
                self.load(state, at_end=True)
        elif state["remembers"] and epoch > 0:
            done = (self.replay(number, each, deadline) for number, each in self.epochs.items())
            if not (0 in self.epochs and all(done)):
                log.warning(
                    "The earlier epochs are too long to read again. If the loader keeps a state "
                    "between epochs, as persistent workers' random numbers, it now has another"
                )
        self.set_random_state(state["random"])

    def go_to_batch(self, state: dict[str, Any]) -> None:
        """In place of starting the epoch's iterator."""
        epoch = self.trainer.current_epoch
        self.epochs[epoch], self.draws = state["epochs"][epoch], state["draws"]
        if "loaders" in state:
            self.load(state, at_end=False)
            self.fetcher.fetched = self.epochs[epoch]["batches"] + len(self.prefetched)
        else:
            self.replay(epoch, self.epochs[epoch], deadline=float("inf"))
            self.after = global_states()
        self.set_random_state(state["random"])

    def load(self, state: dict[str, Any], at_end: bool) -> None:
        for loader, saved in zip(self.loaders, state["loaders"], strict=True):
            loader.load_state_dict(saved)
        if state["one_behind"]:
            next(iter(self.fetcher.combined_loader), None)
        elif not at_end and state["prefetched"]:
            _DataFetcher.__iter__(self.fetcher)  # which reads nothing ahead
            self.fetcher.batches = list(state["prefetched"])
        elif not at_end:
            if state["prefetched"] is None:
                log.warning("One batch is left out: it was read ahead, and is not plain data")
            iter(self.fetcher)

    def replay(self, epoch: int, record: dict[str, Any], deadline: float) -> bool:
        """Take the epoch's batches again. False if the deadline came first."""
        fetcher, self.replaying = self.fetcher, True
        for loader in self.loaders:
            _set_sampler_epoch(loader, epoch)
        self.set_random_state(record["random"])
        if epoch > 0:  # Lightning has started epoch 0's iterator, as it did in the first run
            iter(fetcher)
        left = record["batches"] - self.skip(record["batches"])
        take = next if isinstance(fetcher, _PrefetchDataFetcher) else _DataFetcher.__next__
        try:
            while left and time.monotonic() < deadline:
                take(fetcher)
                left -= 1
        except StopIteration:
            raise Failure(f"the training data is shorter than it was in epoch {epoch}") from None
        self.replaying = False
        return not left

    def skip(self, batches: int) -> int:
        """Pass over batches of our own loader by their indices alone. Returns how many."""
        if len(self.loaders) > 1 or not can_skip(self.loaders[0]):
            return 0
        [iterator] = self.fetcher.combined_loader._iterator.iterators
        under_way = iterator._send_idx if self.loaders[0].num_workers else 0
        count = sum(1 for _ in islice(iterator._sampler_iter, max(0, batches - under_way)))
        self.fetcher.fetched += count
        return count


def global_states() -> list[Any]:
    return [get_state(generator) for generator in GLOBAL]


def is_stream(loader: object) -> bool:
    """Whether it is iterated in this process, by code that is not torch's or ours."""
    if isinstance(loader, DataLoader):
        return isinstance(loader.dataset, IterableDataset) and not loader.num_workers
    return not isinstance(loader, FullBatch | list)


def draws_as_it_goes(loader: object) -> bool:
    """torch's own samplers draw all that they need at an epoch's start."""
    samplers = (loader.sampler, loader.batch_sampler) if isinstance(loader, DataLoader) else ()
    own = [
        each for each in samplers if not type(each).__module__.startswith(("torch.", "builtins"))
    ]
    return is_stream(loader) or bool(own)


def is_persistent(loader: object) -> bool:
    return isinstance(loader, DataLoader) and loader.persistent_workers
