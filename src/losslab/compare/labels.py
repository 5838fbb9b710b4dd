"""Short names for the rows of a table and the lines of a chart. They stay distinct."""

import os
from pathlib import Path

from losslab.compare.ranking import Ranking
from losslab.compare.summary import shown_keys

Columns = dict[str, list[str]]  # The cells of a table, by their header.


def label_columns(ranking: Ranking) -> Columns:
    """What tells the rows apart: their code, data and settings, or else their source."""
    groups, keys = ranking.groups, shown_keys(ranking.records)
    columns = {
        "code": [group.code for group in groups],
        "data version" if "data" in keys else "data": [group.data for group in groups],
    }
    names = [key.removesuffix("._target_") for key in keys]
    endings = [name.rpartition(".")[2] for name in names]
    taken = [*endings, "rank", "n", "code", "run", "status", "findings", "difference", "verdict"]
    for key, name, ending in zip(keys, names, endings, strict=True):
        is_free = taken.count(ending) == 1 and not any(columns.get(ending, []))
        header = ending if is_free else name if names.count(name) == 1 and "." in name else key
        settings = [group.records[0].settings for group in groups]
        full = [full_text(each[key]) if key in each else "" for each in settings]
        short = [short_text(key, each[key]) if key in each else "" for each in settings]
        columns[header] = short if len(set(short)) == len(set(full)) else full
    columns = {header: cells for header, cells in columns.items() if any(cells)}
    if not columns or not all(group.records[0].settings for group in groups):
        columns["run"] = short_sources(ranking)
    return columns


def row_labels(ranking: Ranking) -> list[str]:
    columns = label_columns(ranking)
    return [describe_row(columns, index) for index in range(len(ranking.groups))]


def describe_row(columns: Columns, index: int) -> str:
    return ", ".join(f"{name}={cells[index]}" for name, cells in columns.items() if cells[index])


def full_text(value: object) -> str:
    return "null" if value is None else str(value)


def short_text(key: str, value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3g}" if abs(value) < 1000 else f"{value:g}"
    if key.endswith("_target_"):
        return str(value).rpartition(".")[2]
    if isinstance(value, str) and Path(value).is_absolute():
        return Path(value).name
    return full_text(value)


def short_sources(ranking: Ranking) -> list[str]:
    """Each row's first source, without the folders that all share."""
    sources = [group.records[0].source.rstrip(os.sep) for group in ranking.groups]
    start = sources[0].partition(": ")[0].rfind(os.sep) + 1
    while len({source[:start] for source in sources}) > 1:
        start = sources[0].rfind(os.sep, 0, start - 1) + 1
    return [
        source[start:] + (" ..." if len(group.records) > 1 else "")
        for source, group in zip(sources, ranking.groups, strict=True)
    ]
