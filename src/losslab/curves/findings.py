"""Diagnoses a run from its train and validation loss. docs/loss-curves.md explains each rule.

Thresholds are relative, so that they hold at any scale of loss. *_OF_LOSS is a fraction of the
loss's value, *_OF_DROP is a fraction of the total drop (from the starting loss to the lowest), and
*_SIGMAS is a number of standard deviations, or standard errors, of the curve's noise.
"""

from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from losslab.curves.curve import Curve
from losslab.curves.history import Axis, Row, is_finite, series, when

MIN_ROWS = 8  # A curve with this many points is checked for mild cases too.
MIN_ROWS_IF_OBVIOUS = 4  # A curve with this many points is checked for obvious cases only.


@dataclass(frozen=True)
class Finding:
    kind: str
    evidence: str
    suggestion: str

    def text(self, separator: str = ". ") -> str:
        return f"{self.kind}: {self.evidence}{separator}{self.suggestion}"


def diagnose(rows: list[Row], axis: Axis = "epoch") -> list[Finding]:
    """The problems that the loss curves show. A healthy run has none."""
    train, val = Curve(rows, "train/loss", axis), Curve(rows, "val/loss", axis)
    if finding := diverged(rows, train):
        return [finding]
    curves = [curve for curve in (train, val) if len(curve) >= MIN_ROWS_IF_OBVIOUS]
    if not curves:
        return []
    # The first validation is skipped, since batch norm's early statistics can make it an outlier.
    starts = [curve.values[1 if curve is val else 0] for curve in curves]
    drop = max(starts) - min(curve.values.min() for curve in curves)
    if val in curves and (finding := overfitting(train, val, drop)):
        return [finding]
    findings = [still_improving(val, drop)] if val in curves else []
    # Train loss may be that of single batches, which always jumps, so it is checked for
    # oscillation only if it is logged by epoch and there is no validation curve.
    if val in curves or axis == "epoch":
        findings.append(oscillating(curves[-1], drop))
    if train in curves and not any(findings):
        findings.append(underfitting(rows, curves))
    return [finding for finding in findings if finding]


def is_too_short(rows: list[Row]) -> bool:
    """Whether some rules were skipped because the history has too few rows or validations."""
    return len(rows) < MIN_ROWS_IF_OBVIOUS or 0 < len(series(rows, "val/loss")[0]) < MIN_ROWS


def too_short(rows: list[Row], axis: Axis = "epoch") -> str | None:
    """A note on what this history has too little data to show, or None if it has enough."""
    if len(rows) < MIN_ROWS_IF_OBVIOUS:
        so_far = count_so_far(len(rows), "epoch" if axis == "epoch" else "validation")
        return f"{so_far} Diagnosing the curves takes at least {MIN_ROWS_IF_OBVIOUS}."
    validations = len(series(rows, "val/loss")[0])
    if is_too_short(rows):
        so_far = count_so_far(validations, "validation")
        return f"{so_far} Mild overfitting and oscillation need {MIN_ROWS} to detect."
    return None if validations else "Without a validation loss, overfitting cannot be detected."


def count_so_far(count: int, unit: str) -> str:
    return f"{f'Only {count}' if count else 'No'} {unit}{'' if count == 1 else 's'} so far."


def lr_override(rows: list[Row], factor: float) -> str:
    """The override for `factor` times the run's peak learning rate, or "" if none was logged."""
    lrs = series(rows, "lr")[1]
    return f" (optimizer.lr={lrs.max() * factor:.3g})" if len(lrs) else ""


# A run has diverged if train loss blows up at once, explodes later, or relapses (rises for good).
BLOW_UP_FACTOR = 1e8  # A first loss this many times the second one has blown up.
BLOW_UP_LEFT = 0.5  # A run that blew up ends above this fraction of its second loss.
SOLVED_LOSS = 0.01  # A second loss below this value means fast convergence, not a blow-up.
EXPLOSION_FACTOR = 10  # A sudden rise by this many times the first loss is divergence.
SLOW_EXPLOSION_FACTOR = 100  # A rise by this many times the first loss need not be sudden.
RELAPSE_OF_DROP = 0.9  # A relapse undoes over this fraction of train loss's drop.
RELAPSE_OF_LOSS = 0.5  # A relapse also exceeds this fraction of the lowest loss.
RELAPSE_SIGMAS = 4  # A relapse also exceeds the noise by this factor.
SUDDEN_FRACTION = 0.35  # A rise is sudden if this fraction of it happens within one window.
SUDDEN_WINDOWS = 50  # To look for a sudden rise, the run is divided into this many windows.


def diverged(rows: list[Row], train: Curve) -> Finding | None:
    evidence = ends_not_finite(rows, train.axis) or blew_up_at_once(train) or rose_again(train)
    if not evidence:
        return None
    suggestion = f"Lower the learning rate{lr_override(rows, 0.1)} "
    suggestion += "or clip gradients: trainer.gradient_clip_val=1"
    return Finding("diverged", evidence, suggestion)


def ends_not_finite(rows: list[Row], axis: Axis) -> str | None:
    """Evidence that a loss became NaN or infinite and, unlike a passing overflow, stayed so."""
    broken = list(takewhile(lambda row: not is_finite(row), reversed(rows)))
    if not broken:
        return None
    first = broken[-1]
    name = "val/loss" if np.isfinite(first.get("train/loss", 0)) else "train/loss"
    return f"{name} became NaN or infinite {when(axis, first[axis])} and did not recover"


def blew_up_at_once(train: Curve) -> str | None:
    """Evidence of a blow-up within the first row: a huge loss there, and no learning after it."""
    if len(train) < MIN_ROWS_IF_OBVIOUS:
        return None
    first, second = train.values[:2]
    blew_up = first > BLOW_UP_FACTOR * second and second > SOLVED_LOSS
    if blew_up and train.end() > BLOW_UP_LEFT * second:
        return f"train/loss blew up to {train.point(0)}, and stayed near {train.point(-1)}"
    return None


def rose_again(train: Curve) -> str | None:
    """Evidence that train loss exploded, or suddenly lost nearly all of its progress."""
    if len(train) < 2:
        return None
    first, low, last = train.values[0], train.values.min(), train.values[-1]
    size = max(abs(first), first - low)
    lasting_rise = train.values[-3:].min() - low
    threshold = max(
        RELAPSE_OF_DROP * (first - low), RELAPSE_OF_LOSS * abs(low), RELAPSE_SIGMAS * train.noise()
    )
    large = lasting_rise > threshold or last - first > EXPLOSION_FACTOR * size
    # The rise must be sudden, since a penalty that is ramped up on purpose can rise as far.
    stride = max(1, len(train) // SUDDEN_WINDOWS)
    sudden = (train.values[stride:] - train.values[:-stride]).max() > SUDDEN_FRACTION * (last - low)
    if (large and sudden) or last - first > SLOW_EXPLOSION_FACTOR * size:
        return f"train/loss rose from {train.point(train.values.argmin())} to {train.point(-1)}"
    return None


# A run overfits if validation loss rises from its minimum and stays up. The rise is compared with
# that minimum, or with the total drop if that is smaller.
RISE_OF_LOSS = 0.04  # The rise exceeds this fraction of the minimum.
RISE_OF_DROP = 0.01  # The rise also exceeds this fraction of the total drop, unless it is steep.
STEEP_RISE_OF_LOSS = 0.25  # A rise is steep if it exceeds this fraction of the minimum.
STEEP_RISE_OF_DROP = 1e-4  # Even a steep rise must exceed this fraction of the total drop.
NEGATIVE_LOSS_OF_DROP = 0.7  # A minimum at or below 0 counts as this fraction of the total drop.
RISE_SIGMAS = 5  # The rise exceeds this many standard errors of the running median.
STAYED_UP_OF_RISE = 0.25  # The loss has stayed up if its last values keep this much of the rise.
STAYED_UP_OUTLIERS = 0.2  # This fraction of the last values may lie lower.
MAX_TRAIN_RISE = 0.1  # It is not overfitting if train loss rose by over this fraction of the rise.
# In a short or noisy run, a less certain rise counts as overfitting if train loss kept falling.
SHORT_RUN_ROWS = 100  # A run with up to this many validations is short.
SHORT_RUN_WINDOWS = 5  # The run is this many times as long as the running mean's window.
SHORT_RISE_OF_LOSS = 0.1  # Validation loss rises by this fraction of its minimum.
SHORT_RISE_SIGMAS = 2.5  # A rise of this many standard errors is more than noise.
MIN_TRAIN_FALL = 0.2  # Train loss falls by this fraction while validation loss rises.
MIN_TRAIN_FALL_IF_NOISY = 0.6  # Train loss must fall by this fraction if the rise may be noise.


def overfitting(train: Curve, val: Curve, drop: float) -> Finding | None:
    if len(train) < 2:
        return None
    turn = upturn(train, val, drop) or upturn_in_short_run(train, val, drop)
    if turn is None:
        return None
    lowest = turn.start + int(val.values[turn].argmin())
    evidence = (
        f"val/loss rose from {val.point(lowest)} to {val.point(-1)}, while train/loss went "
        f"from {train.value_near(val.xs[lowest]):.3g} to {train.values[-1]:.3g}"
    )
    suggestion = "More data or regularisation may help. To stop early, use callbacks=early_stopping"
    return Finding("overfitting", evidence, suggestion)


def upturn(train: Curve, val: Curve, drop: float) -> slice | None:
    """The indices around validation loss's minimum, if its running median then clearly rises."""
    if len(val) < MIN_ROWS:
        return None
    smooth = val.smooth()
    turn = int(smooth.argmin())
    low = smooth[turn]
    rise = val.end() - low
    size = min(low, drop) if low > 0 else NEGATIVE_LOSS_OF_DROP * drop
    steep = rise > max(STEEP_RISE_OF_LOSS * size, STEEP_RISE_OF_DROP * drop)
    large = rise > RISE_OF_LOSS * size and (rise > RISE_OF_DROP * drop or steep)
    # The margin is wide, since noise alone puts the lowest of many medians below the trend.
    clear = rise > val.noise(turn) * max(1.0, RISE_SIGMAS / np.sqrt(val.window))
    last_tenth = val.values[-max(3, len(val) // 10) :]
    train_rise = train.end() - np.interp(val.xs[turn], train.xs, train.smooth())
    if large and clear and stayed_up(last_tenth, low, rise) and train_rise <= MAX_TRAIN_RISE * rise:
        return slice(max(0, turn - val.window), turn + val.window + 1)
    return None


def upturn_in_short_run(train: Curve, val: Curve, drop: float) -> slice | None:
    """The indices around validation loss's minimum, if it then rises while train loss falls."""
    if len(val) > SHORT_RUN_ROWS or min(val.values.min(), train.values.min()) <= 0:
        return None
    window = 1 if len(val) < MIN_ROWS else max(2, len(val) // SHORT_RUN_WINDOWS)
    means = np.convolve(val.values, np.ones(window) / window, mode="valid")
    turn = int(means.argmin())
    low = means[turn]
    tail = val.values[-max(2, window) :]
    rise = tail.mean() - low
    turns_in_tail = turn + window + len(tail) > len(val)
    if turns_in_tail or rise < max(SHORT_RISE_OF_LOSS * low, RISE_OF_DROP * drop):
        return None
    train_at_turn = train.value_near(val.xs[turn + window // 2])
    fall = 1 - train.values[-window:].mean() / train_at_turn
    steady = bool((np.diff(val.values[turn + window - 1 :]) > 0).all())
    error = val.noise(turn) * np.sqrt(2 / window)
    clear = len(val) >= MIN_ROWS and rise > SHORT_RISE_SIGMAS * error
    min_fall = MIN_TRAIN_FALL if steady or clear else MIN_TRAIN_FALL_IF_NOISY
    if stayed_up(tail, low, rise) and fall > min_fall:
        return slice(turn, turn + window)
    return None


def stayed_up(tail: np.ndarray, low: float, rise: float) -> bool:
    return bool(np.quantile(tail, STAYED_UP_OUTLIERS) > low + STAYED_UP_OF_RISE * rise)


# A run is still improving if validation loss shows a late fall or a steady fall. The late fall is
# how far the last tenth of the run lies below the tenth before it.
LATE_FALL_OF_DROP = 0.015  # The late fall exceeds this fraction of the total drop.
LATE_FALL_OF_LOSS = 0.005  # The late fall also exceeds this fraction of the final loss.
LATE_FALL_SIGMAS = 4  # The late fall also exceeds this many standard errors.
LATE_FALL_AT_END = 0.1  # Within the last tenth, the loss still falls by this much of the late fall.
# A steady fall is two falls in a row, between the last three sixths of the run.
STEADY_FALL_OF_LOSS = 0.05  # Each of the two falls exceeds this fraction of the final loss.
STEADY_FALL_SIGMAS = 1  # Each of the two falls also exceeds this many standard errors.
STEADY_FALL_RATIO = 0.3  # The second fall exceeds this fraction of the first.
STEADY_FALL_AT_END = 0.15  # Within the last sixth, the loss falls by this much of the second fall.
CONVERGED_OF_LOSS = 0.002  # A loss below this fraction of the first loss has nothing left to gain.
# A run with fewer than MIN_ROWS validations must fall at each one, and clearly at the last.
LAST_FALL_OF_LOSS = 0.04  # The last fall exceeds this fraction of the final loss.
LAST_FALL_OF_DROP = 0.1  # The last fall also exceeds this fraction of the total drop.


def still_improving(val: Curve, drop: float) -> Finding | None:
    if len(val) < MIN_ROWS:
        falls = -np.diff(val.values)
        threshold = max(LAST_FALL_OF_LOSS * abs(val.values[-1]), LAST_FALL_OF_DROP * drop)
        length = 1 if falls.min() > 0 and falls[-1] > threshold else 0
    else:
        length = late_fall(val, drop) or steady_fall(val)
    if not length:
        return None
    evidence = f"val/loss was still falling, from {val.point(-2 * length)} to {val.point(-1)}"
    longer = f"trainer.max_epochs={2 * (int(val.xs[-1]) + 1)}"
    if val.axis == "step":
        longer = f"trainer.max_steps={2 * val.xs[-1]} trainer.max_epochs=-1"
    return Finding("still_improving", evidence, f"Train for longer: {longer}")


def late_fall(val: Curve, drop: float) -> int:
    """The number of points in the last tenth, if it lies clearly below the one before, else 0."""
    (before, after), length = val.last_medians(1 / 10)
    error = val.noise(len(val) // 2) / np.sqrt(length)
    fall = before - after
    large = fall > max(
        LATE_FALL_OF_DROP * drop, LATE_FALL_OF_LOSS * after, LATE_FALL_SIGMAS * error
    )
    is_new_low = after <= val.smooth()[:-length].min()  # Recovering from a bump is no progress.
    older, newer = np.array_split(val.values[-length:], 2)
    still_falling = older.mean() - newer.mean() >= LATE_FALL_AT_END * fall
    return length if large and is_new_low and still_falling else 0


def steady_fall(val: Curve) -> int:
    """The number of points in a sixth of the run, if the last three fall steadily, else 0."""
    if len(val) < 2 * MIN_ROWS:  # In a shorter run, the three windows would cover most of it.
        return 0
    (first, second, third), length = val.last_medians(1 / 6, count=3)
    error = val.noise(len(val) // 2) / np.sqrt(length)
    earlier, later = first - second, second - third
    large = min(earlier, later) > max(STEADY_FALL_OF_LOSS * third, STEADY_FALL_SIGMAS * error)
    keeps_pace = later > STEADY_FALL_RATIO * earlier
    end = np.median(val.values[-max(2, length // 4) :])
    still_falling = third - end > STEADY_FALL_AT_END * later
    has_room = third > CONVERGED_OF_LOSS * abs(val.values[0])
    return length if large and keeps_pace and still_falling and has_room else 0


# A run oscillates if its tail (the last third of the curve) keeps jumping up and down.
MIN_TAIL_ROWS = 6  # The tail has at least this many points.
RELIABLE_TAIL_ROWS = 15  # A shorter tail can zigzag from noise alone, so it needs larger jumps.
JUMP_OF_LOSS = 0.075  # The median jump between points exceeds this fraction of the loss.
JUMP_OF_DROP = 0.03  # The median jump also exceeds this fraction of the total drop.
MIN_REVERSALS = 0.5  # The curve changes direction at this fraction of the tail's points, or more.
LASTING_JUMP = 0.5  # In the tail's second half, jumps average over this fraction of the median.


def oscillating(curve: Curve, drop: float) -> Finding | None:
    if len(curve) < MIN_ROWS:
        return None
    start = len(curve) - max(MIN_TAIL_ROWS, len(curve) // 3)
    tail = curve.values[start:]
    changes = np.diff(tail)
    reversals = np.mean(changes[1:] * changes[:-1] < 0)
    jump = np.median(np.abs(changes))
    lasting = np.abs(changes[len(changes) // 2 :]).mean() > LASTING_JUMP * jump
    threshold = max(JUMP_OF_LOSS * np.median(tail), JUMP_OF_DROP * drop, 0)
    threshold *= max(1, RELIABLE_TAIL_ROWS / len(tail))
    if reversals < MIN_REVERSALS or not lasting or jump <= threshold:
        return None
    evidence = (
        f"{curve.name} keeps jumping, between {curve.point(start + tail.argmin())} and "
        f"{curve.point(start + tail.argmax())}, and changes direction {reversals:.0%} of the time"
    )
    suggestion = "The learning rate may be too high or the batch too small. Try: scheduler=plateau"
    return Finding("oscillating", evidence, suggestion)


# A run underfits if its curves are flat although train loss has hardly fallen.
STUCK_OF_LOSS = 0.02  # Train loss is stuck if it never moves by this fraction of its first value.
FLAT_OF_LOSS = 0.02  # A curve is flat if its last two fifths differ by at most this fraction.
FLAT_SIGMAS = 2  # A curve is also flat if they differ by at most this many standard errors.
SMALL_FALL_OF_LOSS = 0.25  # An underfitting train loss falls by at most this fraction.
GRADUAL_OF_DROP = 0.3  # A fall is gradual if this fraction of it comes after the second point.
GRADUAL_OF_LOSS = 0.005  # That later part of the fall also exceeds this fraction of the first loss.
GRADUAL_SIGMAS = 3  # That later part also exceeds the noise by this factor.
LOW_ACCURACY = 0.6  # With flat curves, an accuracy below this means underfitting.
LOW_ACCURACY_IF_SLOW = 0.8  # This limit applies instead if train loss is stuck or fell gradually.


def underfitting(rows: list[Row], curves: list[Curve]) -> Finding | None:
    train = curves[0]
    first, end = train.values[0], train.end()
    tolerance = STUCK_OF_LOSS * abs(first)
    stuck = np.ptp(train.smooth()) < tolerance and first - end < tolerance
    if not stuck and (len(train) < MIN_ROWS or first - end > SMALL_FALL_OF_LOSS * abs(first)):
        return None
    if any(still_moves(curve) for curve in curves):
        return None
    evidence = "the curves are flat, and train/loss only went "
    evidence += f"from {train.point(0)} to {train.point(-1)}"
    # A run that converged within its first epoch has flat curves too. Accuracy tells the two
    # apart. Without an accuracy, only a train loss that is stuck or fell gradually counts.
    threshold = max(
        GRADUAL_OF_DROP * (first - end), GRADUAL_OF_LOSS * first, GRADUAL_SIGMAS * train.noise()
    )
    gradual = end > 0 and train.values[1] - end > threshold
    accuracies = [*series(rows, "val/acc")[1], *series(rows, "train/acc")[1]]
    if accuracies:
        accuracy = accuracies[-1] / (100 if max(accuracies) > 1 else 1)
        if accuracy >= (LOW_ACCURACY_IF_SLOW if gradual or stuck else LOW_ACCURACY):
            return None
        evidence += f", with an accuracy of {accuracy:.0%}"
    elif not (gradual or stuck):
        return None
    suggestion = (
        f"Try a larger model, or a learning rate that is higher{lr_override(rows, 10)} "
        f"or lower{lr_override(rows, 0.1)}"
    )
    return Finding("underfitting", evidence, suggestion)


def still_moves(curve: Curve) -> bool:
    (before, after), length = curve.last_medians(1 / 5)
    error = curve.noise() / np.sqrt(length)
    return abs(before - after) > max(FLAT_OF_LOSS * abs(after), FLAT_SIGMAS * error)
