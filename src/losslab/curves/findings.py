"""What a pair of loss curves shows. docs/loss-curves.md explains each rule.

Each threshold is a share of a curve's level, of its noise, or of the span: how far the losses came
down. So the loss's scale does not matter.
"""

from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from losslab.curves.curve import Curve
from losslab.curves.history import Axis, Row, is_finite, series, when

MIN_ROWS = 8  # for every rule
MIN_ROWS_IF_PLAIN = 4  # for the cases that leave no doubt


@dataclass(frozen=True)
class Finding:
    kind: str
    evidence: str
    suggestion: str

    def text(self, separator: str = ". ") -> str:
        """With `separator` between the evidence and the suggestion."""
        return f"{self.kind}: {self.evidence}{separator}{self.suggestion}"


def diagnose(rows: list[Row], axis: Axis = "epoch") -> list[Finding]:
    """Empty for a healthy run. A short one gets only the findings that are plain."""
    train, val = Curve(rows, "train/loss", axis), Curve(rows, "val/loss", axis)
    if finding := diverged(rows, train):
        return [finding]
    curves = [curve for curve in (train, val) if len(curve) >= MIN_ROWS_IF_PLAIN]
    if not curves:
        return []
    # The first validation can be wild, as under batch norm.
    starts = [curve.values[1 if curve is val else 0] for curve in curves]
    span = max(starts) - min(curve.values.min() for curve in curves)
    if val in curves and (finding := overfitting(train, val, span)):
        return [finding]
    findings = [still_improving(val, span)] if val in curves else []
    # Train values beside a validation curve, or by step, may be single batches, which always jump.
    if val in curves or axis == "epoch":
        findings.append(oscillating(curves[-1], span))
    if train in curves and not any(findings):
        findings.append(underfitting(rows, curves))
    return [finding for finding in findings if finding]


def too_short(rows: list[Row], axis: Axis = "epoch") -> str | None:
    """Why the absence of findings says little, if it does."""
    validations = len(series(rows, "val/loss")[0])
    unit = "epochs" if axis == "epoch" else "validations"
    if len(rows) < MIN_ROWS_IF_PLAIN:
        return f"too short to judge: {len(rows)} of the {MIN_ROWS_IF_PLAIN} {unit} needed"
    if not validations:
        return "overfitting cannot be judged: there is no validation loss"
    if validations < MIN_ROWS:
        return f"too short to judge all but plain cases: {validations} of {MIN_ROWS} validations"
    return None


def scaled_rate(rows: list[Row], factor: float) -> str:
    rates = series(rows, "lr")[1]
    return f" (optimizer.lr={rates.max() * factor:.3g})" if len(rates) else ""


# diverged
BLEW_UP = 1e8  # the first row's loss, as a multiple of the second's
AFTER_BLOW_UP = 0.5  # the share of the second row's loss that is left at the end
NOT_SOLVED = 0.01  # a loss that falls below this in one row has converged instead
EXPLODED, EXPLODED_SLOWLY = 10, 100  # the rise, as a multiple of the first loss or of its fall
GIVEN_BACK = 0.9  # a relapse undoes this share of the fall,
RELAPSE_LEVEL = 0.5  # and exceeds this share of the lowest loss
RELAPSE_NOISE = 4  # and this multiple of the noise
SUDDEN, SUDDEN_PARTS = 0.35, 50  # a sudden rise has this share within one of this many parts


def diverged(rows: list[Row], train: Curve) -> Finding | None:
    evidence = ends_not_finite(rows, train.axis) or blew_up_at_once(train) or rose_again(train)
    if not evidence:
        return None
    suggestion = f"Lower the rate{scaled_rate(rows, 0.1)} or clip: trainer.gradient_clip_val=1"
    return Finding("diverged", evidence, suggestion)


def ends_not_finite(rows: list[Row], axis: Axis) -> str | None:
    """Values that were not finite and then came back are no divergence."""
    broken = list(takewhile(lambda row: not is_finite(row), reversed(rows)))
    if not broken:
        return None
    first = broken[-1]
    name = "val/loss" if np.isfinite(first.get("train/loss", 0)) else "train/loss"
    return f"{name} is not finite {when(axis, first[axis])} and from there on"


def blew_up_at_once(train: Curve) -> str | None:
    """A run that blows up within its first row shows a huge loss there, and no learning after it."""
    if len(train) < MIN_ROWS_IF_PLAIN:
        return None
    first, second = train.values[:2]
    if first > BLEW_UP * second and second > NOT_SOLVED and train.end() > AFTER_BLOW_UP * second:
        return f"train/loss blew up to {train.quote(0)}, and stayed near {train.quote(-1)}"
    return None


def rose_again(train: Curve) -> str | None:
    if len(train) < 2:
        return None
    first, low, last = train.values[0], train.values.min(), train.values[-1]
    size = max(abs(first), first - low)
    lasting_rise = train.values[-3:].min() - low
    least = max(GIVEN_BACK * (first - low), RELAPSE_LEVEL * abs(low), RELAPSE_NOISE * train.noise())
    large = lasting_rise > least or last - first > EXPLODED * size
    # A penalty that is ramped up on purpose rises as far, but evenly.
    stride = max(1, len(train) // SUDDEN_PARTS)
    sudden = (train.values[stride:] - train.values[:-stride]).max() > SUDDEN * (last - low)
    if (large and sudden) or last - first > EXPLODED_SLOWLY * size:
        return f"train/loss rose from {train.quote(train.values.argmin())} to {train.quote(-1)}"
    return None


# overfitting
RISE = 0.04  # the least rise, as a share of the lowest level, or of the span if that is less
RISE_SPAN = 0.01  # it must also be this share of the span,
STEEP_RISE, TINY_SPAN = 0.25, 1e-4  # or else these shares of the level and of the span
SPAN_FOR_NEGATIVE = 0.7  # this share of the span stands in for the level of a loss below zero
RISE_NOISE = 5  # standard errors of a running median
STAYED = 0.25  # the last rows lie this far up the rise,
STAYED_QUANTILE = 0.2  # all but this share of them
TRAIN_RISE = 0.1  # if train loss rose by more than this share of validation's rise, both rose
# In a short or noisy run, where a falling train loss vouches for the rise:
MAX_SHORT = 100  # validations
NOISY_PARTS = 5  # the running mean spans one of this many parts of the run
NOISY_ERRORS = 2.5  # standard errors of the difference between two such means
PLAIN_RISE = 0.1  # of the validation loss at the turn
TRAIN_FALL, STEEP_TRAIN_FALL = 0.2, 0.6  # of the train loss there; steep, for a rise within noise


def overfitting(train: Curve, val: Curve, span: float) -> Finding | None:
    if len(train) < 2:
        return None
    turn = clear_turn(train, val, span) or vouched_turn(train, val, span)
    if turn is None:
        return None
    lowest = turn.start + int(val.values[turn].argmin())
    evidence = (
        f"val/loss turned up from {val.quote(lowest)} to {val.quote(-1)}, while train/loss went "
        f"from {train.value_near(val.places[lowest]):.3g} to {train.values[-1]:.3g}"
    )
    suggestion = "More data or regularisation may help. To stop in time: callbacks=early_stopping"
    return Finding("overfitting", evidence, suggestion)


def clear_turn(train: Curve, val: Curve, span: float) -> slice | None:
    """Where validation loss turned up, if its running median shows that beyond its noise."""
    if len(val) < MIN_ROWS:
        return None
    smooth = val.smooth()
    turn = int(smooth.argmin())
    low = smooth[turn]
    rise = val.end() - low
    size = min(low, span) if low > 0 else SPAN_FOR_NEGATIVE * span
    steep = rise > max(STEEP_RISE * size, TINY_SPAN * span)
    large = rise > RISE * size and (rise > RISE_SPAN * span or steep)
    # The lowest of many noisy medians lies some way under the trend by chance alone.
    clear = rise > val.noise(turn) * max(1.0, RISE_NOISE / np.sqrt(val.width))
    last_tenth = val.values[-max(3, len(val) // 10) :]
    train_rise = train.end() - np.interp(val.places[turn], train.places, train.smooth())
    if large and clear and stayed_up(last_tenth, low, rise) and train_rise <= TRAIN_RISE * rise:
        return slice(max(0, turn - val.width), turn + val.width + 1)
    return None


def vouched_turn(train: Curve, val: Curve, span: float) -> slice | None:
    """Where it turned up in a run too short or noisy for `clear_turn`, while train loss fell on."""
    if len(val) > MAX_SHORT or min(val.values.min(), train.values.min()) <= 0:
        return None
    width = 1 if len(val) < MIN_ROWS else max(2, len(val) // NOISY_PARTS)
    means = np.convolve(val.values, np.ones(width) / width, mode="valid")
    turn = int(means.argmin())
    low = means[turn]
    tail = val.values[-max(2, width) :]
    rise = tail.mean() - low
    turns_in_tail = turn + width + len(tail) > len(val)
    if turns_in_tail or rise < max(PLAIN_RISE * low, RISE_SPAN * span):
        return None
    train_at_turn = train.value_near(val.places[turn + width // 2])
    fall = 1 - train.values[-width:].mean() / train_at_turn
    steady = bool((np.diff(val.values[turn + width - 1 :]) > 0).all())
    clear = len(val) >= MIN_ROWS and rise > NOISY_ERRORS * val.noise(turn) * np.sqrt(2 / width)
    least_fall = TRAIN_FALL if steady or clear else STEEP_TRAIN_FALL
    if stayed_up(tail, low, rise) and fall > least_fall:
        return slice(turn, turn + width)
    return None


def stayed_up(tail: np.ndarray, low: float, rise: float) -> bool:
    return bool(np.quantile(tail, STAYED_QUANTILE) > low + STAYED * rise)


# still_improving
# The fall from the last tenth but one to the last exceeds these multiples of the span, the level
# and the standard error.
LATE_FALL_SPAN, LATE_FALL_LEVEL, LATE_FALL_ERRORS = 0.015, 0.005, 4
LEVEL_SINCE = 0.1  # with less than this share of that fall inside the last tenth, it was one drop
# Or it falls evenly over the last three sixths, however far it fell before:
EVEN_FALL, EVEN_ERRORS = 0.05, 1  # each of the two falls, in levels and in standard errors
EVEN_PACE = 0.3  # the later fall, as a share of the earlier
EVEN_TO_THE_END = 0.15  # the fall inside the last sixth, as a share of the later one
CONVERGED = 0.002  # a loss below this share of the first has nothing left to gain
PLAIN_FALL_LEVEL, PLAIN_FALL_SPAN = 0.04, 0.1  # in the last row of a short run that only fell


def still_improving(val: Curve, span: float) -> Finding | None:
    if len(val) < MIN_ROWS:
        falls = -np.diff(val.values)
        least = max(PLAIN_FALL_LEVEL * abs(val.values[-1]), PLAIN_FALL_SPAN * span)
        length = 1 if falls.min() > 0 and falls[-1] > least else 0
    else:
        length = late_fall(val, span) or even_fall(val)
    if not length:
        return None
    evidence = f"val/loss was still falling, from {val.quote(-2 * length)} to {val.quote(-1)}"
    longer = f"trainer.max_epochs={2 * (int(val.places[-1]) + 1)}"
    if val.axis == "step":
        longer = f"trainer.max_steps={2 * val.places[-1]} trainer.max_epochs=-1"
    return Finding("still_improving", evidence, f"Train for longer: {longer}")


def late_fall(val: Curve, span: float) -> int:
    """The length of the last stretch, if it lies clearly below the one before. Otherwise 0."""
    (before, after), length = val.last_levels(1 / 10)
    error = val.noise(len(val) // 2) / np.sqrt(length)
    fall = before - after
    large = fall > max(LATE_FALL_SPAN * span, LATE_FALL_LEVEL * after, LATE_FALL_ERRORS * error)
    is_new_low = after <= val.smooth()[:-length].min()  # and not only the way back from a bump
    older, newer = np.array_split(val.values[-length:], 2)
    goes_on = older.mean() - newer.mean() >= LEVEL_SINCE * fall
    return length if large and is_new_low and goes_on else 0


def even_fall(val: Curve) -> int:
    """The length of each of the last three stretches, if they fall evenly. Otherwise 0."""
    if len(val) < 2 * MIN_ROWS:  # where three stretches would be most of the run
        return 0
    (first, second, third), length = val.last_levels(1 / 6, count=3)
    error = val.noise(len(val) // 2) / np.sqrt(length)
    earlier, later = first - second, second - third
    large = min(earlier, later) > max(EVEN_FALL * third, EVEN_ERRORS * error)
    keeps_pace = later > EVEN_PACE * earlier
    end = np.median(val.values[-max(2, length // 4) :])
    goes_on = third - end > EVEN_TO_THE_END * later
    has_room = third > CONVERGED * abs(val.values[0])
    return length if large and keeps_pace and goes_on and has_room else 0


# oscillating
MIN_LATE = 6  # rows to judge: the last third of the run, and at least this many
ENOUGH_LATE = 15  # fewer rows zigzag by chance, so they need larger jumps
JUMP_LEVEL, JUMP_SPAN = 0.075, 0.03  # the median jump, as shares of the level and of the span
TURNS = 0.5  # the share of the rows at which the curve changes direction
LASTING = 0.5  # the later half's mean jump, as a share of the median one


def oscillating(curve: Curve, span: float) -> Finding | None:
    if len(curve) < MIN_ROWS:
        return None
    start = len(curve) - max(MIN_LATE, len(curve) // 3)
    late = curve.values[start:]
    changes = np.diff(late)
    turns = np.mean(changes[1:] * changes[:-1] < 0)
    jump = np.median(np.abs(changes))
    lasting = np.abs(changes[len(changes) // 2 :]).mean() > LASTING * jump
    least = max(JUMP_LEVEL * np.median(late), JUMP_SPAN * span, 0) * max(1, ENOUGH_LATE / len(late))
    if turns < TURNS or not lasting or jump <= least:
        return None
    evidence = (
        f"{curve.name} keeps jumping, between {curve.quote(start + late.argmin())} and "
        f"{curve.quote(start + late.argmax())}, and changes direction {turns:.0%} of the time"
    )
    suggestion = "The rate may be too high or the batches too small. Try: scheduler=plateau"
    return Finding("oscillating", evidence, suggestion)


# underfitting
STUCK = 0.02  # of the level: the whole range of a loss that never moved
LEVEL, LEVEL_ERRORS = 0.02, 2  # a level curve's last two fifths differ by less, in levels or errors
SMALL_FALL = 0.25  # of the first loss
# A fall is seen if, after the first row, it exceeds these multiples of the whole fall, the first
# loss and the noise.
SEEN_FALL, SEEN_LEVEL, SEEN_NOISE = 0.3, 0.005, 3
LOW_ACCURACY, LOW_IF_SEEN = 0.6, 0.8


def underfitting(rows: list[Row], curves: list[Curve]) -> Finding | None:
    train = curves[0]
    first, end = train.values[0], train.end()
    stuck = np.ptp(train.smooth()) < STUCK * abs(first) and first - end < STUCK * abs(first)
    if not stuck and (len(train) < MIN_ROWS or first - end > SMALL_FALL * abs(first)):
        return None
    if any(still_moves(curve) for curve in curves):
        return None
    evidence = "the curves are level, and train/loss only went "
    evidence += f"from {train.quote(0)} to {train.quote(-1)}"
    # A run that converged within its first epoch has the same shape. Accuracy tells them apart;
    # without it, only a fall that is seen to take several epochs does, or none at all.
    least = max(SEEN_FALL * (first - end), SEEN_LEVEL * first, SEEN_NOISE * train.noise())
    fall_seen = end > 0 and train.values[1] - end > least
    accuracies = [*series(rows, "val/acc")[1], *series(rows, "train/acc")[1]]
    if accuracies:
        accuracy = accuracies[-1] / (100 if max(accuracies) > 1 else 1)
        if accuracy >= (LOW_IF_SEEN if fall_seen or stuck else LOW_ACCURACY):
            return None
        evidence += f", at an accuracy of {accuracy:.0%}"
    elif not (fall_seen or stuck):
        return None
    suggestion = (
        "The model may be too small, or the rate far off. "
        f"Try a higher one{scaled_rate(rows, 10)} and a lower one{scaled_rate(rows, 0.1)}"
    )
    return Finding("underfitting", evidence, suggestion)


def still_moves(curve: Curve) -> bool:
    (before, after), length = curve.last_levels(1 / 5)
    error = curve.noise() / np.sqrt(length)
    return abs(before - after) > max(LEVEL * abs(after), LEVEL_ERRORS * error)
