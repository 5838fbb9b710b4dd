"""Colours, axes and saving for all figures. They avoid pyplot, so they need no display."""

import re
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from anyascii import anyascii
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from losslab.console import printable
from losslab.errors import Failure
from losslab.files.atomic import replacing

TRAIN: dict[str, Any] = {"color": "#d62728", "linestyle": "-", "label": "train"}
VAL: dict[str, Any] = {"color": "#1f5fbf", "linestyle": "--", "label": "validation"}
LOG_RANGE = 20  # Values that span more than this factor get a log axis.
NARROW_LOG_RANGE = 300  # A log axis that spans less than this factor also has ticks at 2 and 5.
MAX_DRAWABLE = 1e100  # Larger values are left out, since they overflow matplotlib's ticks.


def new_figure(width: float, height: float, title: str) -> Figure:
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(literal(title), fontweight="bold")
    return figure


def literal(text: str, longest: int = 90) -> str:
    """A user's text, shortened and with $ escaped, so that matplotlib does not read it as math."""
    if len(text) > longest:
        text = f"{text[: longest // 2]}...{text[3 - longest // 2 :]}"
    # A character that no installed font has is transliterated, since it would show as a box.
    drawn = "".join(c if c.isascii() or find_font(c) else anyascii(c) for c in printable(text))
    return drawn.replace("$", r"\$")


@cache
def find_font(character: str) -> bool:
    """Whether an installed font has the character. If so, matplotlib is set to fall back on it."""
    families = rcParams["font.family"]
    in_use = [findfont(FontProperties(family=[family])) for family in families]
    if any(get_font(path).get_char_index(ord(character)) for path in in_use):
        return True
    for font in fontManager.ttflist:
        usable = font.style == "normal" and not re.search("Last ?Resort|Emoji|^cm|^STIX", font.name)
        if usable and get_font(font.fname).get_char_index(ord(character)):
            rcParams["font.family"] = [*families, font.name]
            return True
    return False


def drawable(values: Any) -> np.ndarray:
    """The values with infinite and huge ones replaced by NaN, which matplotlib draws as a gap."""
    values = np.asarray(values, dtype=float)
    return np.where(np.abs(values) < MAX_DRAWABLE, values, np.nan)


def wants_log(values: np.ndarray, span: float = LOG_RANGE) -> bool:
    """Whether the values suit a log axis. Zeros are allowed: the line runs off the bottom edge."""
    positive = values[values > 0]
    if len(positive) < 2 or (values < 0).any():
        return False
    return bool(positive.max() > span * positive.min())


def use_log_scale(axes: Axes, values: np.ndarray) -> None:
    axes.set_yscale("log")
    if np.nanmax(values) < NARROW_LOG_RANGE * values[values > 0].min():
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())


def finish_axes(axes: Axes, x_label: str, y_label: str, may_log: bool = True) -> None:
    values = np.concatenate([[], *(np.ravel(line.get_ydata()) for line in axes.lines)])
    if may_log and wants_log(values):
        use_log_scale(axes, values)
        y_label += " (log scale)"
    whole_numbers = MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])
    axes.xaxis.set_major_locator(whole_numbers)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.3)


def legend_above(axes: Axes, columns: int = 4) -> None:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(
            loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, frameon=False, borderaxespad=0
        )


def legend_below(figure: Figure, axes: Axes, columns: int) -> None:
    """Puts the legend of `axes` below the figure, for panels that all show the same lines."""
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)


def save_figure(figure: Figure, path: Path) -> None:
    try:
        with replacing(path) as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # A font may lack a script.
            figure.savefig(file, format=path.suffix[1:], dpi=100)
    except Failure as error:  # Windows cannot replace a file that a viewer has open.
        if not (isinstance(error.__cause__, PermissionError) and path.exists()):
            raise
        warnings.warn(f"{path} is out of date: close the program that has it open", stacklevel=2)
