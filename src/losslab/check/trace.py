"""What one step computes: each use of a weight, each activation, and the loss with its arguments."""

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
QUERIES = ("__get__", "size", "dim", "__len__", "numel", "stride")  # these compute nothing
OVERFLOWS = ("log", "exp", "div", "__truediv")  # how the names of such functions begin
IGNORE_INDEX = -100  # torch's default


@dataclass
class Layer:
    name: str
    function: str
    input: Tensor
    output: Tensor
    is_first: bool  # its input has been through no weight
    has_matrix: bool


@dataclass
class LossCall:
    name: str
    prediction: Tensor
    target: Tensor
    again: Callable[[Tensor], Tensor]  # the same loss for another target
    ignored: int = IGNORE_INDEX


@dataclass
class Trace:
    loss: Tensor | None = None  # what the step returned
    error: Exception | None = None
    layers: list[Layer] = field(default_factory=list)
    losses: list[LossCall] = field(default_factory=list)
    activations: list[tuple[str, str, Tensor]] = field(default_factory=list)  # after, kind, output
    used: set[str] = field(default_factory=set)  # the parameters' names
    first_nan: str | None = None
    last_call: tuple[str, list[Tensor]] = ("", [])
    random_dropout: str | None = None

    @property
    def has_finite_loss(self) -> bool:
        return self.loss is not None and bool(self.loss.isfinite())

    @property
    def prediction(self) -> Tensor | None:
        if self.losses:
            return self.losses[0].prediction
        return self.layers[-1].output if self.layers else None


class Tracer(TorchFunctionMode):
    """Sees every torch call: also functional code and layers that no module holds, which hooks on modules would miss."""

    def __init__(self, module: nn.Module, batch: Any, detailed: bool) -> None:
        super().__init__()
        self.trace, self.given = Trace(), tensors_in(batch)
        self.detailed = detailed  # whether to copy the layers' outputs and to look for NaN
        self.names = {id(weight): name for name, weight in module.named_parameters()}
        self.buffers = {id(buffer) for buffer in module.buffers()}
        self.downstream: set[int] = set()  # tensors that have been through a weight
        self.alive: list[Tensor] = []  # so that no id is used twice

    def __torch_function__(
        self, func: Any, types: Any, args: tuple = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name in QUERIES:
            return func(*args, **kwargs)
        inputs = tensors_in([args, kwargs])
        self.trace.last_call = (name, inputs)
        self.note_loss(name, func, inputs, args, kwargs)  # first, as the call may raise
        result = func(*args, **kwargs)
        if outputs := tensors_in(result):
            self.note(name, inputs, outputs, kwargs)
        return result

    def note_loss(
        self, name: str, func: Any, inputs: list[Tensor], args: tuple, kwargs: Any
    ) -> None:
        if len(inputs) < 2:
            return
        first, second = inputs[:2]
        if id(first) not in self.downstream and id(second) in self.downstream:
            first, second = second, first
        if name in LOSSES and len(args) >= 2:

            def again(target: Tensor) -> Tensor:
                return func(first, target, *args[2:], **kwargs).float().mean()

            ignored = kwargs.get("ignore_index", IGNORE_INDEX)
            self.trace.losses.append(LossCall(name, first, second, again, ignored))
        elif name in DIFFERENCES and id(first) in self.downstream and self.is_target(second):
            # A loss that is written out by hand starts by taking the targets from the prediction.
            call = LossCall("difference", first, second, lambda y: (first - y).square().mean())
            self.trace.losses.append(call)

    def is_target(self, x: Tensor) -> bool:
        return id(x) not in self.downstream and any(same_values(x, y) for y in self.given[1:])

    def is_weight(self, x: Tensor) -> bool:
        return id(x) in self.names or isinstance(x, nn.Parameter)

    def note(self, function: str, inputs: list[Tensor], outputs: list[Tensor], kwargs: Any) -> None:
        trace, output = self.trace, outputs[0]
        weights = [x for x in inputs if self.is_weight(x)]
        others = [x for x in inputs if not self.is_weight(x) and id(x) not in self.buffers]
        names = [self.names.get(id(x), f"a weight of the shape {[*x.shape]}") for x in weights]
        self.alive += outputs
        trace.used.update(names)
        if weights and not others:  # a weight that is reshaped or normalised is a weight still
            self.names |= dict.fromkeys(map(id, outputs), names[0])
            return
        if weights:
            layer = Layer(
                name=names[0].rpartition(".")[0] or names[0],
                function=function,
                input=others[0].detach(),
                # Copied, because an activation may work in place.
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
            trace.random_dropout = after
        if self.detailed and not trace.first_nan and is_broken(function, output):
            trace.first_nan = f"{function}, after {after}"


def is_broken(function: str, output: Tensor) -> bool:
    """NaN, or an infinity that overflowed. A mask, and so its log_softmax, holds one on purpose."""
    if not output.is_floating_point():
        return False
    may_overflow = function.startswith(OVERFLOWS) and function != "log_softmax"
    return bool(output.isnan().any() or (may_overflow and output.isinf().any()))


def same_values(one: Tensor, other: Tensor) -> bool:
    return one.numel() == other.numel() and bool((one.flatten() == other.flatten()).all())
