"""Finds a learning rate that is far above or below those that work in the range test."""

import copy
import math
from collections.abc import Iterator

from losslab.check.context import ProbeContext
from losslab.check.step_runner import Skipped
from losslab.curves.findings import Finding

GOOD_PROGRESS = 0.8  # A good learning rate achieves this fraction of the best trial's drop in loss.
# A learning rate is too high if it is TOO_HIGH times the best or more, and its trial either
# achieves under POOR_PROGRESS of the best drop or is unstable.
TOO_HIGH, POOR_PROGRESS = 3, 0.4
# An unstable trial peaks above this multiple of the initial loss, and ends above this multiple of
# the best trial's loss.
UNSTABLE_PEAK, UNSTABLE_END = 3, 2
# For either pair (factor, limit), a learning rate is too low if a good one is `factor` times
# higher, and the whole run (learning rate times steps) amounts to under `limit` good trials.
TOO_LOW = ((20, 0.5), (250, 10))
# A schedule is too low if its mean is this many times below both the configured and a good value.
SCHEDULE_TOO_LOW = 50
MAX_SIMULATED = 20_000  # A schedule with more steps than this is not simulated.


def good_lr(ctx: ProbeContext) -> float:
    """The lowest learning rate that does nearly as well as the best one."""
    trials = ctx.trials
    if not trials.learned:
        raise Skipped(f"no learning rate lowers the loss in {trials.steps} steps")
    return min(lr for lr in trials.losses if trials.progress(lr) >= GOOD_PROGRESS)


def suggested_lr(ctx: ProbeContext) -> float:
    """The learning rate to suggest: up to 3 times below the best, as long runs tolerate less."""
    return float(f"{max(good_lr(ctx), ctx.trials.best / TOO_HIGH):.1g}")


def probe(ctx: ProbeContext) -> Iterator[Finding]:
    good, trials = good_lr(ctx), ctx.trials
    lr, best = trials.configured, trials.best
    evidence = (
        f"In {trials.steps} steps the loss goes from {trials.start:.3g} "
        f"to {trials.losses[lr]:.3g} at learning rate {lr:.2g}, "
        f"but to {trials.losses[best]:.3g} at {best:.2g}."
    )
    better = f"{suggested_lr(ctx):g}"
    suggestion = f"Set the learning rate in your module to {better}."
    if ctx.lr_key:
        suggestion = f"Try: {ctx.lr_key}={better}"
    unstable = (
        trials.peaks[lr] > UNSTABLE_PEAK * abs(trials.start)
        and trials.losses[lr] > UNSTABLE_END * trials.losses[best] > 0
    )
    if lr >= TOO_HIGH * best and (trials.progress(lr) < POOR_PROGRESS or unstable):
        yield Finding("rate_too_high", evidence, suggestion)
    length = ctx.trainer.estimated_stepping_batches
    if (mean := mean_scheduled_lr(ctx)) is not None and mean * SCHEDULE_TOO_LOW < min(lr, good):
        evidence = (
            f"The module's scheduler keeps the learning rate at {mean:.2g} on average, "
            f"but the model learns well at {good:.2g}."
        )
        suggestion = "Check that the scheduler's interval (step or epoch) and length fit the run."
        yield Finding("rate_too_low", evidence, suggestion)
        return
    run_in_trials = lr * (length if length > 0 else math.inf) / (good * trials.steps)
    if any(lr * factor <= good and run_in_trials < limit for factor, limit in TOO_LOW):
        yield Finding("rate_too_low", f"{evidence} The run has {length:,} steps.", suggestion)


def mean_scheduled_lr(ctx: ProbeContext) -> float | None:
    """The run's mean learning rate under the module's scheduler, or None if it is unknown."""
    configs, trainer = ctx.trainer.lr_scheduler_configs, ctx.trainer
    if len(configs) != 1 or configs[0].reduce_on_plateau:
        return None
    [config] = configs
    length = trainer.estimated_stepping_batches if config.interval == "step" else trainer.max_epochs
    if not length or not 0 < length <= MAX_SIMULATED:
        return None
    ctx.reset()
    scheduler, lrs = copy.deepcopy(config.scheduler), []
    for _ in range(int(length) // config.frequency or 1):
        lrs.append(float(scheduler.optimizer.param_groups[0]["lr"]))
        scheduler.step()
    return sum(lrs) / len(lrs)
