"""A learning rate far from those at which the range test learns."""

import copy
import math
from collections.abc import Iterator

from losslab.analysis.findings import Finding
from losslab.checks.lab import Lab, Skipped
from losslab.checks.trials import LEARNT, trials_of

MOST = 0.8  # of the best trial's fall
TOO_HIGH, WASTED = 3, 0.4  # times the best rate; of its fall
UNSTABLE, WORSE = 3, 2  # times the first loss on the way; times the best trial's loss at the end
# A rate is too low if it is this many times below a good one, and the whole run then covers less
# than this many of the good one's trials.
TOO_LOW = ((20, 0.5), (250, 10))
STARVED, MAX_SIMULATED = 50, 20_000  # times a schedule's mean rate; steps


def good_rate(lab: Lab) -> float:
    """The lowest that learns most of what the best does."""
    trials = trials_of(lab)
    if not trials.fall > LEARNT * abs(trials.start):
        raise Skipped(f"no rate lowers the loss in {trials.steps} steps")
    return min(rate for rate in trials.losses if trials.progress(rate) >= MOST)


def suggested_rate(lab: Lab) -> float:
    """Below the best trial's, as a long run bears less than a short one."""
    return float(f"{max(good_rate(lab), trials_of(lab).best / TOO_HIGH):.1g}")


def probe(lab: Lab) -> Iterator[Finding]:
    good, trials = good_rate(lab), trials_of(lab)
    rate, best = trials.configured, trials.best
    evidence = (
        f"in {trials.steps} steps the loss goes from {trials.start:.3g} to {trials.losses[rate]:.3g} "
        f"at the rate {rate:.2g}, and to {trials.losses[best]:.3g} at {best:.2g}"
    )
    suggestion = (
        f"Try: {lab.rate_key}={suggested_rate(lab):g}"
        if lab.rate_key
        else f"Set the module's rate to {suggested_rate(lab):g}"
    )
    unstable = (
        trials.peaks[rate] > UNSTABLE * abs(trials.start)
        and trials.losses[rate] > WORSE * trials.losses[best] > 0
    )
    if rate >= TOO_HIGH * best and (trials.progress(rate) < WASTED or unstable):
        yield Finding("rate_too_high", evidence, suggestion)
    length = lab.trainer.estimated_stepping_batches
    if (mean := scheduled_mean(lab)) is not None and mean * STARVED < min(rate, good):
        evidence = f"the module's scheduler keeps the rate at {mean:.2g} on average, where {good:.2g} learns"
        yield Finding(
            "rate_too_low", evidence, "Check the scheduler's interval and length against the run's"
        )
        return
    reach = rate * (length if length > 0 else math.inf) / (good * trials.steps)
    if any(rate * factor <= good and reach < covered for factor, covered in TOO_LOW):
        yield Finding("rate_too_low", f"{evidence}; the run has {length:,} steps", suggestion)


def scheduled_mean(lab: Lab) -> float | None:
    """The mean rate over the run, under the module's own scheduler if it has just one."""
    configs, trainer = lab.trainer.lr_scheduler_configs, lab.trainer
    if len(configs) != 1 or configs[0].reduce_on_plateau:
        return None
    length = (
        trainer.estimated_stepping_batches if configs[0].interval == "step" else trainer.max_epochs
    )
    if not length or not 0 < length <= MAX_SIMULATED:
        return None
    lab.reset()
    scheduler, rates = copy.deepcopy(configs[0].scheduler), []
    for _ in range(int(length) // configs[0].frequency or 1):
        rates.append(float(scheduler.optimizer.param_groups[0]["lr"]))
        scheduler.step()
    return sum(rates) / len(rates)
