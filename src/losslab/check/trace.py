"""Records what one step computes: its layers, its activations and its calls to a loss."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from losslab.check.batch_contents import tensors_in

CLASS_LOSSES = ("cross_entropy", "nll_loss")
BINARY_LOSSES = ("binary_cross_entropy", "binary_cross_entropy_with_logits")
VALUE_LOSSES = ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "difference")
LOSSES = (*CLASS_LOSSES, *BINARY_LOSSES, *VALUE_LOSSES, "kl_div")
DIFFERENCES = ("sub", "__sub__", "__rsub__", "rsub")
ACTIVATIONS = ("relu", "relu_", "relu6", "sigmoid", "sigmoid_", "tanh", "tanh_")
# These calls only read a tensor's attributes, so they are not recorded.
QUERIES = ("__get__", "size", "dim", "__len__", "numel", "stride")
# Functions whose names start like this can turn a finite input into an infinity.
MAY_OVERFLOW = ("log", "exp", "div", "__truediv")
IGNORE_INDEX = -100  # torch's default


@dataclass
class Layer:
    """One torch call that applies weights to an input."""

    name: str
    function: str
    input: Tensor
    output: Tensor
    is_first: bool  # whether no earlier layer has processed its input
    has_matrix: bool  # whether a weight has two or more dimensions


@dataclass
class LossCall:
    name: str
    prediction: Tensor
    target: Tensor
    with_target: Callable[[Tensor], Tensor]  # recomputes the loss for another target
    ignore_index: int = IGNORE_INDEX


@dataclass
class Trace:
    loss: Tensor | None = None  # what the step returned
    error: Exception | None = None
    layers: list[Layer] = field(default_factory=list)
    losses: list[LossCall] = field(default_factory=list)
    # Each entry is (the preceding layer's name, the activation's name, its output).
    activations: list[tuple[str, str, Tensor]] = field(default_factory=list)
    used: set[str] = field(default_factory=set)  # the names of the weights that the step used
    first_nan: str | None = None  # where the first NaN or infinity appeared
    last_call: tuple[str, list[Tensor]] = ("", [])  # the function's name and its arguments
    active_dropout: str | None = None  # the layer that an active dropout follows

    @property
    def has_finite_loss(self) -> bool:
        return self.loss is not None and bool(self.loss.isfinite())

    @property
    def prediction(self) -> Tensor | None:
        if self.losses:
            return self.losses[0].prediction
        return self.layers[-1].output if self.layers else None


class Tracer(TorchFunctionMode):
    """Records the torch calls of a step in a Trace.

    Module hooks would miss functional calls and layers that are not registered in the module.
    """

    def __init__(self, module: nn.Module, batch: Any, detailed: bool) -> None:
        super().__init__()
        self.trace, self.batch_tensors = Trace(), tensors_in(batch)
        self.detailed = detailed  # whether to copy the layers' outputs and to look for NaN
        self.names = {id(weight): name for name, weight in module.named_parameters()}
        self.buffers = {id(buffer) for buffer in module.buffers()}
        self.downstream: set[int] = set()  # ids of the tensors that depend on a weight
        self.kept_alive: list[Tensor] = []  # Python would reuse the id of a freed tensor.

    def __torch_function__(
        self, func: Any, types: Any, args: tuple = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name in QUERIES:
            return func(*args, **kwargs)
        inputs = tensors_in([args, kwargs])
        self.trace.last_call = (name, inputs)
        # The loss is recorded before the call, because the call may raise.
        self.record_loss(name, func, inputs, args, kwargs)
        result = func(*args, **kwargs)
        if outputs := tensors_in(result):
            self.record_call(name, inputs, outputs, kwargs)
        return result

    def record_loss(
        self, name: str, func: Any, inputs: list[Tensor], args: tuple, kwargs: Any
    ) -> None:
        if len(inputs) < 2:
            return
        first, second = inputs[:2]
        if id(first) not in self.downstream and id(second) in self.downstream:
            first, second = second, first
        if name in LOSSES and len(args) >= 2:

            def with_target(target: Tensor) -> Tensor:
                return func(first, target, *args[2:], **kwargs).float().mean()

            ignore_index = kwargs.get("ignore_index", IGNORE_INDEX)
            self.trace.losses.append(LossCall(name, first, second, with_target, ignore_index))
        elif name in DIFFERENCES and id(first) in self.downstream and self.is_target(second):
            # A hand-written loss usually starts by subtracting the target from the prediction.
            call = LossCall("difference", first, second, lambda y: (first - y).square().mean())
            self.trace.losses.append(call)

    def is_target(self, x: Tensor) -> bool:
        return id(x) not in self.downstream and any(
            same_values(x, y) for y in self.batch_tensors[1:]
        )

    def is_weight(self, x: Tensor) -> bool:
        return id(x) in self.names or isinstance(x, nn.Parameter)

    def record_call(
        self, function: str, inputs: list[Tensor], outputs: list[Tensor], kwargs: Any
    ) -> None:
        trace, output = self.trace, outputs[0]
        weights = [x for x in inputs if self.is_weight(x)]
        others = [x for x in inputs if not self.is_weight(x) and id(x) not in self.buffers]
        names = [self.names.get(id(x), f"a weight of shape {[*x.shape]}") for x in weights]
        self.kept_alive += outputs
        trace.used.update(names)
        if weights and not others:  # A reshaped or normalised weight still counts as a weight.
            self.names |= dict.fromkeys(map(id, outputs), names[0])
            return
        if weights:
            layer = Layer(
                name=names[0].rpartition(".")[0] or names[0],
                function=function,
                input=others[0].detach(),
                # The output is copied because an in-place activation would overwrite it.
                output=output.detach().clone() if self.detailed else output,
                is_first=id(others[0]) not in self.downstream,
                has_matrix=any(weight.dim() > 1 for weight in weights),
            )
            trace.layers.append(layer)
        if weights or any(id(x) in self.downstream for x in others):
            self.downstream.update(map(id, outputs))
        after = trace.layers[-1].name if trace.layers else "the input"
        if function in ACTIVATIONS and trace.layers:
            kind = function.removesuffix("_").removesuffix("6")
            trace.activations.append((after, kind, output.detach()))
        if "dropout" in function and kwargs.get("training") and kwargs.get("p"):
            trace.active_dropout = after
        if self.detailed and not trace.first_nan and has_nan_or_overflow(function, output):
            trace.first_nan = f"{function} after {after}"


def has_nan_or_overflow(function: str, output: Tensor) -> bool:
    """Whether the output has a NaN, or an infinity that comes from an overflow.

    Other infinities are allowed, because a mask and its log_softmax contain -inf on purpose.
    """
    if not output.is_floating_point():
        return False
    may_overflow = function.startswith(MAY_OVERFLOW) and function != "log_softmax"
    return bool(output.isnan().any() or (may_overflow and output.isinf().any()))


def same_values(one: Tensor, other: Tensor) -> bool:
    return one.numel() == other.numel() and bool((one.flatten() == other.flatten()).all())
