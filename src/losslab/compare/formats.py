"""Lays out a ranking for the terminal, Markdown or LaTeX. A user's text stays text in each."""

import re
import textwrap

from rich.cells import cell_len

from losslab.compare.labels import Columns, describe_row, label_columns, short_sources
from losslab.compare.notes import advice, heading, notes
from losslab.compare.ranking import Ranking
from losslab.compare.table import (
    filled,
    held_out_column,
    optional_columns,
    result_columns,
    status_column,
)
from losslab.console import printable

WIDTH = 100
GAP = "  "
LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


def one_line(text: str) -> str:
    return printable(text).replace("\n", r"\n").replace("\t", r"\t")


def wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        one_line(text),
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent + GAP,
        break_on_hyphens=False,
    )


def rank_column(ranking: Ranking) -> Columns:
    return {"rank": [str(index + 1) for index in range(len(ranking.groups))]}


def rows_of(columns: Columns) -> list[list[str]]:
    """The header, and then each row."""
    return [list(map(one_line, row)) for row in (columns, *zip(*columns.values(), strict=True))]


def widths_of(rows: list[list[str]]) -> list[int]:
    return [max(map(cell_len, column)) for column in zip(*rows, strict=True)]


def aligned(rows: list[list[str]], gap: str) -> list[str]:
    widths = widths_of(rows)
    return [
        gap.join(cell + " " * (n - cell_len(cell)) for cell, n in zip(row, widths, strict=True))
        for row in rows
    ]


def fitting(candidates: Columns, present: Columns) -> Columns:
    """The candidates for which the terminal has room beside the columns that are present."""
    chosen: Columns = {}
    for header, cells in candidates.items():
        widths = widths_of(rows_of(present | chosen | {header: cells}))
        if sum(widths) + len(GAP) * (len(widths) - 1) <= WIDTH:
            chosen[header] = cells
    return chosen


def as_text(ranking: Ranking) -> str:
    """A table of at most 100 columns. Settings and findings that do not fit follow below it."""
    ranks, labels, results = rank_column(ranking), label_columns(ranking), result_columns(ranking)
    states = status_column(ranking) | filled({"findings": [g.findings for g in ranking.groups]})
    columns = ranks | fitting(labels, ranks | results) | results
    extras = status_column(ranking) | held_out_column(ranking) | states
    if all(len(group.records) == 1 for group in ranking.groups):
        extras["run"] = short_sources(ranking)
    columns |= fitting(extras | optional_columns(ranking), columns)
    lines = [wrapped(each) for each in (ranking.task, heading(ranking)) if each]
    lines += [line.rstrip() for line in aligned(rows_of(columns), GAP)]
    left = {header: cells for header, cells in (labels | states).items() if header not in columns}
    details = [describe_row(left, index) for index in range(len(ranking.groups))]
    below = [wrapped(f"Row {n}: {text}") for n, text in enumerate(details, start=1) if text]
    sentence, commands = advice(ranking)
    below += [wrapped(each) for each in (*notes(ranking), sentence) if each]
    below += [GAP + one_line(command) for command in commands]  # Unbroken, so it can be pasted.
    return "\n".join([*lines, "", *below]).rstrip()


def paper_rows(ranking: Ranking) -> list[list[str]]:
    columns = rank_column(ranking) | label_columns(ranking) | result_columns(ranking)
    return rows_of(columns | held_out_column(ranking) | status_column(ranking))


def caption(ranking: Ranking) -> str:
    task = f"{ranking.task}. " if ranking.task else ""
    return one_line(task + " ".join([heading(ranking), *notes(ranking)]))


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text)


def as_markdown(ranking: Ranking) -> str:
    header, *body = [list(map(escape_markdown, row)) for row in paper_rows(ranking)]
    lines = [f"| {line} |" for line in aligned([header, ["---"] * len(header), *body], " | ")]
    lines += ["", escape_markdown(caption(ranking))]
    sentence, commands = advice(ranking)
    if sentence:
        lines += ["", sentence, "", *(f"    {one_line(command)}" for command in commands)]
    return "\n".join(lines).rstrip()


def escape_latex(text: str) -> str:
    escaped = "".join(LATEX.get(character, character) for character in text)
    escaped = re.sub(r"(?<![^\s\[])-(?=\d)", "$-$", escaped)  # A minus is longer than a hyphen.
    return re.sub("-(?=-)", "-{}", escaped)  # LaTeX would join two hyphens into a dash.


def as_latex(ranking: Ranking) -> str:
    """A table that needs no LaTeX package."""
    rows = [list(map(escape_latex, row)) for row in paper_rows(ranking)]
    header, *body = [rf"{line} \\" for line in aligned(rows, " & ")]
    lines = [r"\begin{table}", r"\centering\small"]
    lines += [rf"\caption{{{escape_latex(caption(ranking))}}}"]
    lines += [rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}", r"\hline", header, r"\hline", *body]
    lines += [r"\hline", r"\end{tabular}", r"\end{table}"]
    sentence, commands = advice(ranking)
    return "\n".join(lines + [f"% {one_line(each)}" for each in (sentence, *commands) if each])


FORMATS = {"text": as_text, "markdown": as_markdown, "latex": as_latex}
