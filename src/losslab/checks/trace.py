"""What one step computes: each use of a weight, each activation, and the loss with its arguments."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from losslab.data.contents import tensors_in

CLASS_LOSSES = ("cross_entropy", "nll_loss")
BINARY_LOSSES = ("binary_cross_entropy", "binary_cross_entropy_with_logits")
VALUE_LOSSES = ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "difference")
LOSSES = (*CLASS_LOSSES, *BINARY_LOSSES, *VALUE_LOSSES, "kl_div")
DIFFERENCES = ("sub", "__sub__", "__rsub__", "rsub")
ACTIVATIONS = ("relu", "relu_", "relu6", "sigmoid", "sigmoid_", "tanh", "tanh_")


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
    ignored: int = -100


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
    def prediction(self) -> Tensor | None:
        if self.losses:
            return self.losses[0].prediction
        return self.layers[-1].output if self.layers else None


class Tracer(TorchFunctionMode):
    """Sees functional code, and layers that no module holds, as well as hooks would see modules."""

    def __init__(self, module: nn.Module, batch: Any, detailed: bool) -> None:
        super().__init__()
        self.trace, self.detailed, self.given = Trace(), detailed, tensors_in(batch)
        self.names = {id(weight): name for name, weight in module.named_parameters()}
        self.buffers = {id(buffer) for buffer in module.buffers()}
        self.downstream: set[int] = set()  # tensors that have been through a weight
        self.alive: list[Tensor] = []  # so that no id is used twice

    def __torch_function__(
        self, func: Any, types: Any, args: tuple = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name in ("__get__", "size", "dim", "__len__", "numel", "stride"):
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

            self.trace.losses.append(
                LossCall(name, first, second, again, kwargs.get("ignore_index", -100))
            )
        elif (
            name in DIFFERENCES
            and id(first) in self.downstream
            and id(second) not in self.downstream
        ):
            # A loss that is written out by hand starts by taking the targets from the prediction.
            if any(same_values(second, each) for each in self.given[1:]):
                self.trace.losses.append(
                    LossCall("difference", first, second, lambda y: (first - y).square().mean())
                )

    def note(self, function: str, inputs: list[Tensor], outputs: list[Tensor], kwargs: Any) -> None:
        trace, output = self.trace, outputs[0]
        weights = [
            each for each in inputs if id(each) in self.names or isinstance(each, nn.Parameter)
        ]
        others = [
            each
            for each in inputs
            if not any(each is w for w in weights) and id(each) not in self.buffers
        ]
        names = [
            self.names.get(id(each), f"a weight of the shape {[*each.shape]}") for each in weights
        ]
        self.alive += outputs
        trace.used.update(names)
        if weights and not others:  # a weight that is reshaped or normalised is a weight still
            self.names |= dict.fromkeys(map(id, outputs), names[0])
            return
        if weights or any(id(each) in self.downstream for each in others):
            if weights:
                is_first, has_matrix = (
                    id(others[0]) not in self.downstream,
                    any(w.dim() > 1 for w in weights),
                )
                layer = names[0].rpartition(".")[0] if names[0].count(".") else names[0]
                # Copied, because an activation may work in place.
                kept = output.detach().clone() if self.detailed else output
                trace.layers.append(
                    Layer(layer, function, others[0].detach(), kept, is_first, has_matrix)
                )
            self.downstream.update(map(id, outputs))
        after = trace.layers[-1].name if trace.layers else "the input"
        if function in ACTIVATIONS and trace.layers:
            trace.activations.append((after, function.rstrip("_6"), output.detach()))
        if "dropout" in function and kwargs.get("training") and kwargs.get("p"):
            trace.random_dropout = after
        if self.detailed and not trace.first_nan and output.is_floating_point():
            made = output.isnan().any() or (
                function.startswith(("log", "exp", "div", "__truediv"))
                and function != "log_softmax"
                and output.isinf().any()
            )
            trace.first_nan = f"{function}, after {after}" if made else None


def same_values(one: Tensor, other: Tensor) -> bool:
    return one.numel() == other.numel() and bool((one.flatten() == other.flatten()).all())
