"""Layers that the step uses and training would not change."""

from collections.abc import Iterator

from losslab.analysis.findings import Finding
from losslab.checks.lab import Lab, Skipped

SHOWN = 4


def probe(lab: Lab) -> Iterator[Finding]:
    lab.require_step()
    weights = dict(lab.module.named_parameters())
    optimized = {
        id(w)
        for each in lab.trainer.optimizers
        for group in each.param_groups
        for w in group["params"]
    }
    if strays := sorted(lab.first.used - weights.keys()):
        evidence = f"the step uses {listed(strays)}, which the module does not hold"
        yield Finding(
            "no_gradient", evidence, "Keep layers in an nn.ModuleList, and make them in __init__"
        )
        return
    if not lab.module.automatic_optimization:
        raise Skipped("the module steps its own optimizers")
    used, reached = set(), set()
    for seed, batch in enumerate(lab.train[:3]):  # a layer may be dropped at random
        lab.reset()
        trace = lab.trace(batch, seed=seed)
        used |= trace.used
        if trace.loss is not None and trace.loss.requires_grad:
            trace.loss.backward()
            reached |= {name for name, weight in weights.items() if weight.grad is not None}
    lab.reset()
    if lab.first.loss is None:
        yield Finding("no_gradient", "training_step returns no loss", "Return the loss")
    elif not reached:
        frozen = not any(weight.requires_grad for weight in weights.values())
        evidence = "every weight is frozen" if frozen else "the loss is cut off from every weight"
        yield Finding(
            "no_gradient", evidence, "Look for detach, no_grad, argmax, item or requires_grad=False"
        )
    elif cut := [
        name
        for name in weights
        if name in used - reached and id(weights[name]) in optimized and weights[name].requires_grad
    ]:
        evidence = f"no gradient reaches {listed(cut)}, which the step uses"
        yield Finding(
            "no_gradient",
            evidence,
            "Look for a detach, no_grad or rounding after them, or freeze them",
        )
    elif missing := [
        name for name in weights if name in reached and id(weights[name]) not in optimized
    ]:
        evidence = f"the optimizer lacks {listed(missing)}"
        yield Finding(
            "no_gradient", evidence, "Give it self.parameters(), or freeze what is to stay"
        )


def listed(names: list[str]) -> str:
    return ", ".join(names[:SHOWN]) + f" and {len(names) - SHOWN} more" * (len(names) > SHOWN)
