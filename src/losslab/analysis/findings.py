"""What a pair of loss curves shows. docs/loss-curves.md explains each rule.

Every threshold is a share of the curves' own size or noise, so the loss's scale does not matter.
"""

from dataclasses import dataclass
from itertools import takewhile

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from losslab.analysis.history import Axis, Row, is_finite, series

MIN_EPOCHS = 8


@dataclass(frozen=True)
class Finding:
    kind: str
    evidence: str
    suggestion: str


class Curve:
    def __init__(self, rows: list[Row], name: str, axis: Axis) -> None:
        self.name, self.axis = name, axis
        places, values = series(rows, name, axis)
        self.places, self.values = places[np.isfinite(values)], values[np.isfinite(values)]
        self.width = max(3, len(self.values) // 20 | 1)  # odd

    def __len__(self) -> int:
        return len(self.values)

    def when(self, index: int | np.integer) -> str:
        return when(self.axis, self.places[index])

    def smooth(self) -> np.ndarray:
        """A running median, which ignores spikes and keeps sudden drops."""
        padded = np.pad(self.values, self.width // 2, mode="reflect")
        return np.median(sliding_window_view(padded, self.width), axis=1)

    def end(self) -> float:
        return float(np.median(self.values[-self.width :]))

    def noise(self, start: int = 0) -> float:
        """The standard deviation about the trend, from the median second difference."""
        bends = np.diff(self.values[max(0, min(start, len(self) - 6)) :], n=2)
        return float(np.median(np.abs(bends))) / 1.65 if len(bends) else 0.0

    def late_fall(self, share: float) -> tuple[float, float, int]:
        """The levels of the last two stretches, each this share of the run, and their length."""
        length = max(2, round(len(self) * share))
        before, after = self.values[-2 * length : -length], self.values[-length:]
        return float(np.median(before)), float(np.median(after)), length


def when(axis: Axis, place: float) -> str:
    return f"in epoch {place}" if axis == "epoch" else f"at step {place}"


def diagnose(rows: list[Row], axis: Axis = "epoch") -> list[Finding]:
    """Empty for a healthy run, and for one that is `too_short` unless it diverged."""
    train, val = Curve(rows, "train/loss", axis), Curve(rows, "val/loss", axis)
    if finding := diverged(rows, train):
        return [finding]
    curves = [curve for curve in (train, val) if len(curve) >= MIN_EPOCHS]
    if not curves:
        return []
    # How far the losses came down. The first validation can be wild, as under batch norm.
    starts = [curve.values[1 if curve is val else 0] for curve in curves]
    span = max(starts) - min(curve.values.min() for curve in curves)
    findings = [oscillating(curves[-1], span) or oscillating(curves[0], span)]
    if val in curves:
        findings.insert(0, overfitting(train, val, span) or still_improving(val, span))
    if train in curves and not any(findings):
        findings.append(underfitting(rows, curves))
    return [finding for finding in findings if finding]


def too_short(rows: list[Row], axis: Axis = "epoch") -> str | None:
    """Why the absence of findings says little, if it does."""
    validations = len(series(rows, "val/loss")[0])
    if len(rows) < MIN_EPOCHS:
        unit = "epochs" if axis == "epoch" else "validations"
        return f"too short to judge: {len(rows)} of the {MIN_EPOCHS} {unit} needed"
    if not validations:
        return "overfitting cannot be judged: there is no validation loss"
    if validations < MIN_EPOCHS:
        return f"too short to judge overfitting: {validations} of {MIN_EPOCHS} validations needed"
    return None


def diverged(rows: list[Row], train: Curve) -> Finding | None:
    suggestion = f"Lower the rate{scaled_rate(rows, 0.1)} or clip: trainer.gradient_clip_val=1"
    if broken := list(takewhile(lambda row: not is_finite(row), reversed(rows))):
        row = broken[-1]  # values that were not finite and then came back are no divergence
        name = "val/loss" if np.isfinite(row.get("train/loss", 0)) else "train/loss"
        evidence = f"{name} is {row[name]} {when(train.axis, row[train.axis])}"
        return Finding("diverged", evidence, suggestion)
    if len(train) < 2:
        return None
    first, low, last = train.values[0], train.values.min(), train.values[-1]
    exploded = last - first > 10 * max(abs(first), first - low)
    rise = train.values[-3:].min() - low
    relapsed = rise > max(0.9 * (first - low), 0.5 * abs(low), 4 * train.noise())
    if not (exploded or relapsed):
        return None
    evidence = (
        f"train/loss rose from {low:.3g} {train.when(train.values.argmin())} "
        f"to {last:.3g} {train.when(-1)}"
    )
    return Finding("diverged", evidence, suggestion)


def overfitting(train: Curve, val: Curve, span: float) -> Finding | None:
    smooth = val.smooth()
    turn = int(smooth.argmin())
    low, end = smooth[turn], val.end()
    rise = end - low
    size = min(low, span) if low > 0 else 0.7 * span
    large = rise > 0.04 * size and (rise > 0.01 * span or rise > max(0.25 * size, 1e-4 * span))
    # The lowest of many noisy medians lies some way under the trend by chance alone.
    clear = rise > val.noise(turn) * max(1.0, 5 / np.sqrt(val.width))
    stayed = np.quantile(val.values[-max(3, len(val) // 10) :], 0.2) > low + 0.25 * rise
    if not (large and clear and stayed and len(train) >= 2):
        return None
    train_then = np.interp(val.places[turn], train.places, train.smooth())
    if train.end() - train_then > 0.25 * rise:
        return None
    near = slice(max(0, turn - val.width), turn + val.width + 1)
    turn = near.start + int(val.values[near].argmin())
    evidence = (
        f"val/loss turned up from {val.values[turn]:.3g} {val.when(turn)} to {end:.3g}, "
        f"while train/loss went from {np.interp(val.places[turn], train.places, train.values):.3g} "
        f"to {train.end():.3g}"
    )
    suggestion = "More data or regularisation may help. To stop in time: callbacks=early_stopping"
    return Finding("overfitting", evidence, suggestion)


def still_improving(val: Curve, span: float) -> Finding | None:
    before, after, length = val.late_fall(0.1)
    noise = val.noise(len(val) // 2) / np.sqrt(length)
    if before - after <= max(0.015 * span, 0.005 * after, 4 * noise):
        return None
    if after > val.smooth()[:-length].min():  # only coming back from a bump
        return None
    older, newer = np.array_split(val.values[-length:], 2)
    if older.mean() - newer.mean() < 0.1 * (before - after):  # one drop, and level since
        return None
    evidence = (
        f"val/loss fell from {before:.3g} to {after:.3g} "
        f"between {val.axis}s {val.places[-2 * length]} and {val.places[-1]}"
    )
    longer = f"trainer.max_epochs={2 * (val.places[-1] + 1)}"
    if val.axis == "step":
        longer = f"trainer.max_steps={2 * val.places[-1]} trainer.max_epochs=-1"
    return Finding("still_improving", evidence, f"Train for longer: {longer}")


def oscillating(curve: Curve, span: float) -> Finding | None:
    start = len(curve) - max(6, len(curve) // 3)
    late = curve.values[start:]
    changes = np.diff(late)
    turns = np.mean(changes[1:] * changes[:-1] < 0)
    jump, level = np.median(np.abs(changes)), np.median(late)
    lasting = np.abs(changes[len(changes) // 2 :]).mean() > jump / 2
    share = 0.03 * max(1, 15 / len(late))  # a few epochs zigzag by chance, so ask more of them
    if turns < 0.5 or not lasting or jump <= max(0.075 * level, share * span, 0):
        return None
    each = "an epoch" if curve.axis == "epoch" else "a validation"
    evidence = (
        f"from {curve.axis} {curve.places[start]}, {curve.name} jumps by {jump:.2g} {each} around "
        f"{level:.3g}, and changes direction {turns:.0%} of the time"
    )
    suggestion = "The rate may be too high or the batches too small. Try: scheduler=plateau"
    return Finding("oscillating", evidence, suggestion)


def underfitting(rows: list[Row], curves: list[Curve]) -> Finding | None:
    train = curves[0]
    first, end = train.values[0], train.end()
    for curve in curves:
        before, after, length = curve.late_fall(0.2)
        if abs(before - after) > max(0.02 * abs(after), 2 * curve.noise() / np.sqrt(length)):
            return None
    if first - end > 0.25 * abs(first):
        return None
    evidence = f"the curves are level, and train/loss only went from {first:.3g} to {end:.3g}"
    # A run that converged within its first epoch has the same shape. Accuracy tells them apart;
    # without it, only a fall that is seen to take several epochs does.
    fall_seen = end > 0 and train.values[1] - end > max(
        0.3 * (first - end), 0.005 * first, 3 * train.noise()
    )
    accuracies = [*series(rows, "val/acc")[1], *series(rows, "train/acc")[1]]
    if accuracies:
        accuracy = accuracies[-1] / (100 if max(accuracies) > 1 else 1)
        if accuracy >= (0.8 if fall_seen else 0.6):
            return None
        evidence += f", at an accuracy of {accuracy:.0%}"
    elif not fall_seen:
        return None
    suggestion = (
        "The model may be too small, or the rate far off. "
        f"Try a higher one{scaled_rate(rows, 10)} and a lower one{scaled_rate(rows, 0.1)}"
    )
    return Finding("underfitting", evidence, suggestion)


def scaled_rate(rows: list[Row], factor: float) -> str:
    rates = series(rows, "lr")[1]
    return f" (optimizer.lr={rates.max() * factor:.3g})" if len(rates) else ""
