"""Finds a loss function that receives the wrong shapes or the wrong kind of values."""

import math
import re
from collections.abc import Iterator

from torch import Tensor

from losslab.check.context import ProbeContext
from losslab.check.trace import BINARY_LOSSES, CLASS_LOSSES, VALUE_LOSSES, LossCall
from losslab.curves.findings import Finding

# Autograd nodes whose names start like this only rearrange values, and do not change them.
RESHAPING = re.compile(
    "View|UnsafeView|Reshape|Squeeze|Unsqueeze|Expand|Permute|Transpose"
    "|Select|Slice|Index|Clone|ToCopy|Alias"
)
NOT_LOGITS = ("Sigmoid", "Softmax", "Tanh", "Relu")
OUTPUT_RANGES = {
    "Sigmoid": (0, 1),
    "Softmax": (0, 1),
    "Tanh": (-1, 1),
    "Relu": (0, math.inf),
    "Softplus": (0, math.inf),
    "Exp": (0, math.inf),
    "LogSoftmax": (-math.inf, 0),
}
MAX_OUTSIDE = 0.05  # This fraction of the targets may lie outside the last activation's range.
MARGIN = 0.05  # The activation's range is first widened by this fraction of the targets' range.
TOLERANCE = 1e-2  # Probabilities must sum to 1 within this tolerance.

Problem = tuple[str, str]  # evidence and suggestion


def probe(ctx: ProbeContext) -> Iterator[Finding]:
    ctx.require_known_loss()
    for call in ctx.first_step.losses:
        if problem := wrong_shapes(call) or wrong_activation(call) or unreachable_targets(call):
            evidence, suggestion = problem
            if ctx.first_step.layers:
                evidence += f" The last layer is {ctx.first_step.layers[-1].name}."
            yield Finding("loss_mismatch", evidence, suggestion)
            return


def last_operation(x: Tensor) -> str:
    """The name of the operation that computed `x`, such as "Softmax", ignoring reshapes."""
    node = x.grad_fn
    while node and RESHAPING.match(node.name()):
        node = node.next_functions[0][0]
    return node.name().partition("Backward")[0] if node else ""


def wrong_shapes(call: LossCall) -> Problem | None:
    one, other = call.prediction.shape, call.target.shape
    if call.name in CLASS_LOSSES:
        if len(one) > 1 and one[1] == 1:
            return (
                f"{call.name} receives only one score per sample, so the loss is always 0.",
                "Output one score per class, or use binary_cross_entropy_with_logits.",
            )
        if not call.target.is_floating_point() and other != one[:1] + one[2:]:
            return (
                f"{call.name} receives scores of shape {[*one]} but labels of shape {[*other]}.",
                "Pass scores of shape (batch, classes, ...) and labels of shape (batch, ...).",
            )
    elif one != other and call.target.numel() > 1:
        # An ensemble, or repeated sampling, broadcasts targets along a new first axis on purpose.
        repeated = one[-len(other) :] == other and len(one) > 2
        if call.name in BINARY_LOSSES or not repeated:
            evidence = f"{call.name} receives predictions of shape {[*one]}"
            return (
                f"{evidence} but targets of shape {[*other]}, so it broadcasts them or fails.",
                "Reshape the targets to the shape of the predictions.",
            )
    return None


def wrong_activation(call: LossCall) -> Problem | None:
    x, last = call.prediction.detach().float(), last_operation(call.prediction)
    if not x.isfinite().all():
        return None
    axes = {1, -1} if x.dim() > 1 else set()
    are_probabilities = bool((x >= 0).all()) and any(
        (x.sum(at) - 1).abs().max() < TOLERANCE for at in axes
    )
    are_log_probs = any(x.logsumexp(at).abs().max() < TOLERANCE for at in axes)
    if call.name in ("cross_entropy", "binary_cross_entropy_with_logits"):
        # cross_entropy is unchanged by an extra log_softmax, so that case is allowed.
        activated = last in NOT_LOGITS or (last == "LogSoftmax" and call.name in BINARY_LOSSES)
        if activated or are_probabilities:
            given = f"the output of a {last.lower()}" if activated else "probabilities"
            return (
                f"{call.name} expects logits but receives {given}.",
                "Remove the last activation.",
            )
    if (
        call.name in ("nll_loss", "kl_div")
        and not are_log_probs
        and last not in ("Log", "LogSoftmax")
    ):
        given = "probabilities" if are_probabilities else "logits"
        return (
            f"{call.name} expects log-probabilities but receives {given}.",
            "End the model with log_softmax, or pass logits to cross_entropy.",
        )
    if call.name == "binary_cross_entropy":
        if x.min() < 0 or x.max() > 1 or last in ("Tanh", "Relu", "Addmm"):
            given = f"values from {x.min():.3g} to {x.max():.3g} without a sigmoid"
            evidence = f"{call.name} expects probabilities but receives {given}."
            return evidence, "Use binary_cross_entropy_with_logits."
        if last == "Softmax" and x.dim() > 1 and x.shape == call.target.shape:
            if (call.target.sum(-1) > 1 + TOLERANCE).any():
                evidence = "Some samples have several labels, but a softmax's outputs sum to 1."
                return evidence, "Use a sigmoid instead of the softmax."
    if last == "Softmax" and (x == 1).all():
        return "A softmax over a single value always gives 1.", "Use a sigmoid, or no activation."
    return None


def unreachable_targets(call: LossCall) -> Problem | None:
    if (
        call.name not in VALUE_LOSSES
        or (last := last_operation(call.prediction)) not in OUTPUT_RANGES
    ):
        return None
    y = call.target.detach().float()
    low, high = OUTPUT_RANGES[last]
    margin = MARGIN * (y.max() - y.min())
    outside = ((y < low - margin) | (y > high + margin)).float().mean()
    if outside > MAX_OUTSIDE:
        evidence = (
            f"The final {last.lower()} can only output {low} to {high}, but {outside:.0%} of the "
            f"targets lie outside that. They range from {y.min():.3g} to {y.max():.3g}."
        )
        return evidence, "Remove the last activation, or scale the targets into its range."
    return None
