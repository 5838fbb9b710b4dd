"""A loss that is given something else than it takes."""

import math
import re
from collections.abc import Iterator

from torch import Tensor

from losslab.check.context import ProbeContext
from losslab.check.trace import BINARY_LOSSES, CLASS_LOSSES, VALUE_LOSSES, LossCall
from losslab.curves.findings import Finding

# How the names of autograd's nodes begin, where they pass values on unchanged
RESHAPING = re.compile(
    "View|UnsafeView|Reshape|Squeeze|Unsqueeze|Expand|Permute|Transpose"
    "|Select|Slice|Index|Clone|ToCopy|Alias"
)
NOT_LOGITS = ("Sigmoid", "Softmax", "Tanh", "Relu")
REACH = {
    "Sigmoid": (0, 1),
    "Softmax": (0, 1),
    "Tanh": (-1, 1),
    "Relu": (0, math.inf),
    "Softplus": (0, math.inf),
    "Exp": (0, math.inf),
    "LogSoftmax": (-math.inf, 0),
}
OUT_OF_REACH = 0.05  # the share of the targets that may lie outside the last activation's range
MARGIN = 0.05  # that range is widened by this share of the targets' own
TOLERANCE = 1e-2  # for probabilities to add up to 1

Problem = tuple[str, str]  # evidence and suggestion


def probe(ctx: ProbeContext) -> Iterator[Finding]:
    ctx.require_known_loss()
    for call in ctx.first.losses:
        if problem := shapes(call) or scores(call) or reach(call):
            evidence, suggestion = problem
            if ctx.first.layers:
                evidence += f" (after {ctx.first.layers[-1].name})"
            yield Finding("loss_mismatch", evidence, suggestion)
            return


def last_operation(x: Tensor) -> str:
    node = x.grad_fn
    while node and RESHAPING.match(node.name()):
        node = node.next_functions[0][0]
    return node.name().partition("Backward")[0] if node else ""


def shapes(call: LossCall) -> Problem | None:
    one, other = call.prediction.shape, call.target.shape
    if call.name in CLASS_LOSSES:
        if len(one) > 1 and one[1] == 1:
            return (
                f"{call.name} gets one score a sample, so it is always 0",
                "Give a score for each class, or use binary_cross_entropy_with_logits",
            )
        if not call.target.is_floating_point() and other != one[:1] + one[2:]:
            return (
                f"{call.name} gets scores {[*one]} for labels {[*other]}",
                "Put the classes on the second axis, and give the labels the other axes",
            )
    elif one != other and call.target.numel() > 1:
        # Targets may be repeated on purpose, for several models or draws, along a new first axis.
        repeated = one[-len(other) :] == other and len(one) > 2
        if call.name in BINARY_LOSSES or not repeated:
            evidence = f"{call.name} compares a prediction {[*one]} with targets {[*other]}"
            return (
                f"{evidence}, so that shapes broadcast or clash",
                "Reshape the targets to the prediction's shape",
            )
    return None


def scores(call: LossCall) -> Problem | None:
    x, last = call.prediction.detach().float(), last_operation(call.prediction)
    if not x.isfinite().all():
        return None
    axes = {1, -1} if x.dim() > 1 else set()
    are_chances = bool((x >= 0).all()) and any(
        (x.sum(at) - 1).abs().max() < TOLERANCE for at in axes
    )
    are_logs = any(x.logsumexp(at).abs().max() < TOLERANCE for at in axes)
    if call.name in ("cross_entropy", "binary_cross_entropy_with_logits"):
        # cross_entropy gives the same for a log_softmax's output as for its input.
        activated = last in NOT_LOGITS or (last == "LogSoftmax" and call.name in BINARY_LOSSES)
        if activated or are_chances:
            given = f"the output of a {last.lower()}" if activated else "probabilities"
            return f"{call.name} takes logits, and gets {given}", "Remove the last activation"
    if call.name in ("nll_loss", "kl_div") and not are_logs and last not in ("Log", "LogSoftmax"):
        given = "probabilities" if are_chances else "logits"
        return (
            f"{call.name} takes log-probabilities, and gets {given}",
            "End with log_softmax, or give logits to cross_entropy",
        )
    if call.name == "binary_cross_entropy":
        if x.min() < 0 or x.max() > 1 or last in ("Tanh", "Relu", "Addmm"):
            given = f"{x.min():.3g} to {x.max():.3g} from no sigmoid"
            evidence = f"{call.name} takes probabilities, and gets {given}"
            return evidence, "Use binary_cross_entropy_with_logits"
        if last == "Softmax" and x.dim() > 1 and x.shape == call.target.shape:
            if (call.target.sum(-1) > 1 + TOLERANCE).any():
                evidence = "a softmax's outputs add up to 1, and a sample has several labels"
                return evidence, "Use a sigmoid"
    if last == "Softmax" and (x == 1).all():
        return "a softmax over one value always gives 1", "Use a sigmoid, or no activation"
    return None


def reach(call: LossCall) -> Problem | None:
    if call.name not in VALUE_LOSSES or (last := last_operation(call.prediction)) not in REACH:
        return None
    y = call.target.detach().float()
    low, high = REACH[last]
    margin = MARGIN * (y.max() - y.min())
    share = ((y < low - margin) | (y > high + margin)).float().mean()
    if share > OUT_OF_REACH:
        evidence = (
            f"the last {last.lower()} gives {low} to {high}, and {share:.0%} of the targets, "
            f"which run from {y.min():.3g} to {y.max():.3g}, lie outside"
        )
        return evidence, "Remove the last activation, or scale the targets into its range"
    return None
