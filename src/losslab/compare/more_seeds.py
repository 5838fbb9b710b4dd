"""Builds the commands that repeat some runs with enough seeds for a verdict."""

import math
import shlex

SEEDS = "seed=0,1,2,3,4"
MAX_COMMANDS = 3
MAX_ROWS = 10  # A larger sweep is not worth repeating whole, so only its best rows are.
DROPPED = ("seed=", "search=", "test=", "hydra.run.", "hydra.sweep", "hydra/sweeper", "hydra.mode=")


def seed_commands(commands: list[str]) -> list[str]:
    """One sweep over all the `train` commands if they form a grid, or else the first few."""
    parsed = dict.fromkeys(tuple(filter(is_kept, shlex.split(each))) for each in commands)
    runs = [words for words in parsed if words[1:2] == ("train",)]
    grid = as_grid(runs) if 1 < len(runs) <= MAX_ROWS else None
    # argparse wants the overrides in one block, so -m must not stand among them.
    chosen = [grid] if grid else runs[:MAX_COMMANDS]
    return [shlex.join([*words[:2], "-m", *with_seeds(words[2:])]) for words in chosen]


def is_kept(word: str) -> bool:
    return word not in ("-m", "--multirun") and not word.lstrip("+").startswith(DROPPED)


def with_seeds(words: tuple[str, ...]) -> list[str]:
    """The arguments with the seeds after the last override, which options may follow."""
    overrides = [n for n, word in enumerate(words) if "=" in word and not word.startswith("-")]
    end = overrides[-1] + 1 if overrides else len(words)
    return [*words[:end], SEEDS, *words[end:]]


def as_grid(runs: list[tuple[str, ...]]) -> tuple[str, ...] | None:
    """The words of a sweep that makes exactly these runs, if there is one."""
    if len({tuple(word.partition("=")[0] for word in words) for words in runs}) > 1:
        return None
    columns = [list(dict.fromkeys(column)) for column in zip(*runs, strict=True)]
    options_differ = any(len(each) > 1 and each[0].startswith("-") for each in columns)
    if options_differ or math.prod(map(len, columns)) != len(runs):
        return None
    return tuple(
        ",".join([first, *(word.partition("=")[2] for word in others)])
        for first, *others in columns
    )
