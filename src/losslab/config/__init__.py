"""A run's config as plain data: its type, its checks and its overrides. No torch is imported."""

from pathlib import Path
from typing import Any, NotRequired, TypedDict

# One section of a config: a `_target_` that names a class or function, and the arguments for it.
Node = dict[str, Any]


class Settings(TypedDict):
    """The keys that hold a single value. conf/train.yaml explains them."""

    name: str
    seed: int
    init_from: str | None
    compile: bool
    flush_denormals: bool
    test: bool
    checkpoint_minutes: float


class RunConfig(Settings):
    """What a run saves as config.yaml, with every interpolation resolved."""

    monitor: dict[str, Any]
    paths: dict[str, str]
    data: Node
    model: Node
    trainer: Node
    optimizer: NotRequired[Node]
    scheduler: NotRequired[Node]
    augment: NotRequired[Node]
    callbacks: NotRequired[dict[str, Node]]
    logger: NotRequired[dict[str, Node]]
    metrics: NotRequired[dict[str, Node]]
    setup_seed: NotRequired[int]  # Set by losslab: see training/own_splits.py.


# A wheel has conf/ inside the package. A checkout has it at the top, where edits apply at once.
PACKAGE = Path(__file__).parents[1]
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parents[1] / "conf"
