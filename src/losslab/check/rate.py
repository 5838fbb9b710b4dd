"""A learning rate far from those at which the range test learns."""

import copy
import math
from collections.abc import Iterator

from losslab.check.context import ProbeContext
from losslab.check.step_runner import Skipped
from losslab.curves.findings import Finding

MOST = 0.8  # a good rate achieves this share of the best trial's fall
TOO_HIGH = 3  # a rate is too high from this multiple of the best, if it is wasted or unstable
WASTED = 0.4  # it achieves less than this share of the best fall
UNSTABLE, WORSE = 3, 2  # it peaks at this multiple of the first loss, and ends at this of the best
# A rate is too low if it is this many times below a good one, and the whole run then covers less
# than this many of the good one's trials.
TOO_LOW = ((20, 0.5), (250, 10))
STARVED = 50  # a schedule's mean rate may lie this many times below the configured or a good one
MAX_SIMULATED = 20_000  # steps of a schedule


def good_rate(ctx: ProbeContext) -> float:
    """The lowest that learns most of what the best does."""
    trials = ctx.trials
    if not trials.learnt:
        raise Skipped(f"no rate lowers the loss in {trials.steps} steps")
    return min(rate for rate in trials.losses if trials.progress(rate) >= MOST)


def suggested_rate(ctx: ProbeContext) -> float:
    """Below the best trial's, as a long run bears less than a short one."""
    return float(f"{max(good_rate(ctx), ctx.trials.best / TOO_HIGH):.1g}")


def probe(ctx: ProbeContext) -> Iterator[Finding]:
    good, trials = good_rate(ctx), ctx.trials
    rate, best = trials.configured, trials.best
    evidence = (
        f"in {trials.steps} steps the loss goes from {trials.start:.3g} to {trials.losses[rate]:.3g} "
        f"at the rate {rate:.2g}, and to {trials.losses[best]:.3g} at {best:.2g}"
    )
    better = f"{suggested_rate(ctx):g}"
    suggestion = f"Set the module's rate to {better}"
    if ctx.rate_key:
        suggestion = f"Try: {ctx.rate_key}={better}"
    unstable = (
        trials.peaks[rate] > UNSTABLE * abs(trials.start)
        and trials.losses[rate] > WORSE * trials.losses[best] > 0
    )
    if rate >= TOO_HIGH * best and (trials.progress(rate) < WASTED or unstable):
        yield Finding("rate_too_high", evidence, suggestion)
    length = ctx.trainer.estimated_stepping_batches
    if (mean := scheduled_mean(ctx)) is not None and mean * STARVED < min(rate, good):
        evidence = (
            f"the module's scheduler keeps the rate at {mean:.2g} on average, "
            f"where {good:.2g} learns"
        )
        suggestion = "Check the scheduler's interval and length against the run's"
        yield Finding("rate_too_low", evidence, suggestion)
        return
    reach = rate * (length if length > 0 else math.inf) / (good * trials.steps)
    if any(rate * factor <= good and reach < covered for factor, covered in TOO_LOW):
        yield Finding("rate_too_low", f"{evidence}; the run has {length:,} steps", suggestion)


def scheduled_mean(ctx: ProbeContext) -> float | None:
    """The mean rate over the run, under the module's own scheduler if it has just one."""
    configs, trainer = ctx.trainer.lr_scheduler_configs, ctx.trainer
    if len(configs) != 1 or configs[0].reduce_on_plateau:
        return None
    [config] = configs
    length = trainer.estimated_stepping_batches if config.interval == "step" else trainer.max_epochs
    if not length or not 0 < length <= MAX_SIMULATED:
        return None
    ctx.reset()
    scheduler, rates = copy.deepcopy(config.scheduler), []
    for _ in range(int(length) // config.frequency or 1):
        rates.append(float(scheduler.optimizer.param_groups[0]["lr"]))
        scheduler.step()
    return sum(rates) / len(rates)
