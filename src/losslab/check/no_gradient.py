"""Finds weights that the step uses but that training would never update."""

from collections.abc import Iterator

from losslab.check.context import ProbeContext
from losslab.curves.findings import Finding

MAX_NAMES_SHOWN = 4
STEPS = 3  # One step is not enough, because a model may skip layers at random.


def probe(ctx: ProbeContext) -> Iterator[Finding]:
    ctx.require_step()
    if problem := unregistered_weights(ctx) or untrained_weights(ctx):
        yield Finding("no_gradient", *problem)


def unregistered_weights(ctx: ProbeContext) -> tuple[str, str] | None:
    """Evidence and a suggestion, if the step uses weights that are not in `parameters()`."""
    if names := sorted(ctx.first_step.used - dict(ctx.module.named_parameters()).keys()):
        evidence = f"The step uses weights that the module has not registered: {listed(names)}."
        return evidence, "Create layers in __init__, and use nn.ModuleList instead of a list."
    return None


def untrained_weights(ctx: ProbeContext) -> tuple[str, str] | None:
    """Evidence and a suggestion, if weights get no gradient or are missing from the optimizer."""
    ctx.require_automatic_optimization()
    weights = dict(ctx.module.named_parameters())
    used, reached = used_and_reached(ctx)
    if ctx.first_step.loss is None:
        return "training_step returns no loss.", "Return the loss from it."
    trainable = [name for name, weight in weights.items() if weight.requires_grad]
    if not reached:
        evidence = "No weight gets a gradient." if trainable else "Every weight is frozen."
        return evidence, "Look for detach, no_grad, argmax, item or requires_grad=False."
    groups = [group for each in ctx.trainer.optimizers for group in each.param_groups]
    in_groups = {id(weight) for group in groups for weight in group["params"]}
    optimized = {name for name, weight in weights.items() if id(weight) in in_groups}
    unreached = (used & optimized) - reached
    if detached := [name for name in trainable if name in unreached]:
        evidence = f"These weights are used but get no gradient: {listed(detached)}."
        return evidence, "Look for a detach, no_grad or rounding after them, or freeze them."
    if missing := [name for name in weights if name in reached and name not in optimized]:
        evidence = f"These weights are missing from the optimizer: {listed(missing)}."
        return evidence, "Pass it self.parameters(), or freeze the weights that should not train."
    return None


def used_and_reached(ctx: ProbeContext) -> tuple[set[str], set[str]]:
    """The names of the weights used in a few steps, and of those that received a gradient."""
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
    shown = ", ".join(names[:MAX_NAMES_SHOWN])
    return (
        f"{shown} and {len(names) - MAX_NAMES_SHOWN} more"
        if len(names) > MAX_NAMES_SHOWN
        else shown
    )
