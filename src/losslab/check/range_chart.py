"""range_test.png."""

import numpy as np
from matplotlib.figure import Figure

from losslab.curves.style import TRAIN, legend_above, new_figure

HEADROOM = 0.5  # the chart ends this share of the best fall above the untrained loss


def range_figure(
    losses: dict[float, float], start: float, steps: int, marks: dict[str, float]
) -> Figure:
    """The loss after a short training at each rate. `marks` are rates to point out, by name."""
    figure = new_figure(8, 4.8, "Learning-rate range test")
    axes = figure.subplots()
    rates = np.array(sorted(rate for rate in losses if rate > 0))
    values = np.array([losses[rate] for rate in rates])
    fall = start - min(values.min(), start)
    top = start + HEADROOM * (fall or abs(start))
    beyond = ~(values < top)
    colour = TRAIN["color"]
    axes.plot(rates, np.where(beyond, np.nan, values), "o-", color=colour, label="after training")
    if beyond.any():
        axes.plot(rates[beyond], [top] * beyond.sum(), "^", color=colour, label="off the chart")
    axes.axhline(start, color="0.5", linewidth=1, label="untrained")
    for (name, rate), line in zip(marks.items(), ("--", ":"), strict=False):
        axes.axvline(rate, color="black", linestyle=line, label=f"{name} {rate:.2g}")
    axes.set(xscale="log", xlabel="learning rate", ylabel=f"train loss after {steps} steps")
    axes.grid(alpha=0.3)
    legend_above(axes, columns=3)
    return figure
