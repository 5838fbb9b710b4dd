"""The lines that show the user how a table was read."""

import re
from collections import Counter

import numpy as np

from losslab.tables.columns import type_text, value_text
from losslab.tables.reader import Table, TableColumn

HEADINGS = ("column", "role", "type", "range or levels", "first cell")
WIDTHS = (18, 10, 14, 26, 24)


def describe_table(table: Table) -> list[str]:
    """A summary, and then a line for each column: the targets, those left out, and the inputs."""
    roles = Counter(each.role for each in table.columns)
    counts = ", ".join(
        f"{count} {role}{'s' * (count > 1 and role != 'ignored')}" for role, count in roles.items()
    )
    task = "Regression."
    if table.classes:
        sizes = zip(table.classes, np.bincount(table.y, minlength=len(table.classes)), strict=True)
        task = shortened(
            f"{len(table.classes)} classes: {', '.join(f'{name} ({n:,})' for name, n in sizes)}", 98
        )
    if table.columns[table.targets[0]].column["kind"] == "number" and table.classes:
        task += "\nFor a regression on these numbers: data.task=regression"
    lines = [
        f"{table.path.name}: {len(table.lines):,} rows; {counts}",
        *task.splitlines(),
        *table.notes,
    ]
    if roles["identifier"]:
        lines.append("Identifiers are no inputs. To use one: 'data.keep=[NAME]'")
    order = {"target": 0, "input": 2}
    rows = [
        HEADINGS,
        *map(describe_column, sorted(table.columns, key=lambda each: order.get(each.role, 1))),
    ]
    cells = [
        [shortened(text, width) for text, width in zip(row, WIDTHS, strict=True)] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return lines + ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def describe_column(found: TableColumn) -> tuple[str, ...]:
    column, values, first = found.column, found.values, found.first_cell
    if values is None:
        return found.name, found.role, "", "", first
    if column["kind"] == "category":
        counts = values.value_counts()
        levels = counts[counts > 0].sort_values(ascending=False, kind="stable").index
        extent = f"{len(levels):,}: {', '.join(each or '(empty)' for each in levels[:9])}"
        return found.name, found.role, type_text(column), extent, as_read(first, values[0])
    known = values[~np.isnan(values)]
    extent = ""
    if len(known):
        ends = [known.min(), known.max()]
        is_number = column["kind"] == "number"
        extent = " to ".join(
            short_number(each) if is_number else value_text(column, each)[:10] for each in ends
        )
    if gaps := len(values) - len(known):
        extent += f", {gaps:,} missing"
    kind = "number" if column.get("decimal") == "." else type_text(column)
    is_plain = (
        re.fullmatch(r"-?[\d.]+", first) and first.count(".") < 2 and float(first) == values[0]
    )
    return (
        found.name,
        found.role,
        kind,
        extent,
        as_read(first, first if is_plain else value_text(column, values[0])),
    )


def short_number(value: float) -> str:
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e10 else f"{value:.4g}"


def as_read(typed: str, read: str) -> str:
    return typed if typed == read else f"{shortened(typed or '(empty)', 10)} -> {read}"


def shortened(text: str, width: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= width else f"{text[: width - 3]}..."
