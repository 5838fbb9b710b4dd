"""Layers that the step uses and training would not change."""

from collections.abc import Iterator

from losslab.check.context import ProbeContext
from losslab.curves.findings import Finding

SHOWN = 4  # names in a finding
STEPS = 3  # more than one, as a layer may be dropped at random


def probe(ctx: ProbeContext) -> Iterator[Finding]:
    ctx.require_step()
    if problem := stray_weights(ctx) or untrained_weights(ctx):
        yield Finding("no_gradient", *problem)


def stray_weights(ctx: ProbeContext) -> tuple[str, str] | None:
    """Evidence and suggestion."""
    if strays := sorted(ctx.first.used - dict(ctx.module.named_parameters()).keys()):
        evidence = f"the step uses {listed(strays)}, which the module does not hold"
        return evidence, "Keep layers in an nn.ModuleList, and make them in __init__"
    return None


def untrained_weights(ctx: ProbeContext) -> tuple[str, str] | None:
    ctx.require_automatic_optimization()
    weights = dict(ctx.module.named_parameters())
    used, reached = used_and_reached(ctx)
    if ctx.first.loss is None:
        return "training_step returns no loss", "Return the loss"
    trainable = [name for name, weight in weights.items() if weight.requires_grad]
    if not reached:
        evidence = (
            "the loss is cut off from every weight" if trainable else "every weight is frozen"
        )
        return evidence, "Look for detach, no_grad, argmax, item or requires_grad=False"
    groups = [group for each in ctx.trainer.optimizers for group in each.param_groups]
    in_groups = {id(weight) for group in groups for weight in group["params"]}
    optimized = {name for name, weight in weights.items() if id(weight) in in_groups}
    unreached = (used & optimized) - reached
    if cut := [name for name in trainable if name in unreached]:
        evidence = f"no gradient reaches {listed(cut)}, which the step uses"
        return evidence, "Look for a detach, no_grad or rounding after them, or freeze them"
    if missing := [name for name in weights if name in reached and name not in optimized]:
        evidence = f"the optimizer lacks {listed(missing)}"
        return evidence, "Give it self.parameters(), or freeze what is to stay"
    return None


def used_and_reached(ctx: ProbeContext) -> tuple[set[str], set[str]]:
    """The names of the weights that a few steps use, and of those that get a gradient."""
    used, reached = set(), set()
    for seed, batch in enumerate(ctx.train[:STEPS]):
        ctx.reset()
        trace = ctx.trace(batch, seed=seed)
        used |= trace.used
        if trace.loss is not None and trace.loss.requires_grad:
            trace.loss.backward()
            reached |= {name for name, w in ctx.module.named_parameters() if w.grad is not None}
    ctx.reset()
    return used, reached


def listed(names: list[str]) -> str:
    shown = ", ".join(names[:SHOWN])
    return f"{shown} and {len(names) - SHOWN} more" if len(names) > SHOWN else shown
