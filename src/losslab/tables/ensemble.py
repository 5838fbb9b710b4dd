"""The default table model: an ensemble of MLPs that share most of their weights.

It follows TabM-mini (Gorishniy et al. 2025, "TabM: Advancing Tabular Deep Learning with
Parameter-Efficient Ensembling"), and embeds numbers as in Gorishniy et al. 2022, "On Embeddings
for Numerical Features in Tabular Deep Learning".
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from losslab.data.batches import Batch, Samples, samples_of
from losslab.data.info import DataInfo
from losslab.errors import require
from losslab.lightning_patches.typed import typed_trainer
from losslab.models.optimizers import OptimizerConfig
from losslab.models.supervised import Scores, Supervised
from losslab.tables.model import TableClassifier, TableRegressor

MAX_BINS, MAX_EMBEDDED = 20_000, 2_000  # A wide table's numeric columns share these totals.
MAX_VALUES = 10_000_000  # The bin edges come from a sample of rows with about this many inputs.
# How fast the embeddings bend. A label says less than a quantity, so fast bends would fit its noise.
CLASSIFIER_GAIN, REGRESSOR_GAIN = 0.15, 1.5


class PiecewiseLinear(nn.Module):
    """Embeds each number by learned piecewise-linear functions, which can change sharply."""

    def __init__(self, numeric: int, bins: int, size: int, gain: float) -> None:
        super().__init__()
        self.gain = gain  # Under Adam, this acts as a factor on the learning rate of `rises`.
        self.edges = nn.Buffer(torch.zeros(numeric, bins + 1))
        self.slope = nn.Parameter(torch.empty(numeric, 1, size).uniform_(-1, 1))
        # Each function starts as a straight line, and learns how much more it rises in each bin.
        self.rises = nn.Parameter(torch.zeros(numeric, bins, size))

    def fit(self, x: Tensor) -> None:  # (rows, numeric)
        """Puts half of the edges at the rows' quantiles, and half at the distinct values'."""
        count = self.edges.shape[1]
        for edges, column in zip(self.edges, x.T, strict=True):
            by_row = evenly_spaced(column.sort().values, count - count // 2)
            by_value = evenly_spaced(column.unique(), count // 2)
            edges.copy_(torch.cat([by_row, by_value]).sort().values)

    def forward(self, x: Tensor) -> Tensor:  # (rows, numeric) -> (rows, numeric * size)
        x = x.T[:, :, None]  # (numeric, rows, 1)
        left, right = self.edges[:, None, :-1], self.edges[:, None, 1:]  # (numeric, 1, bins)
        per_width = torch.where(right > left, 1 / (right - left), 0)  # Empty bins are unused.
        filled = ((x - left) * per_width).clamp(0, 1)  # (numeric, rows, bins)
        embedded = x * self.slope + filled @ (self.gain * self.rises)  # (numeric, rows, size)
        return embedded.transpose(0, 1).flatten(1)


def evenly_spaced(values: Tensor, count: int) -> Tensor:
    """`count` of the values, from the first to the last."""
    return values[torch.arange(count) * (len(values) - 1) // max(1, count - 1)]


class Members(nn.Module):
    """MLPs that share their hidden layers. Each has its own input scaling and output layer."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        numeric: int,
        hidden: Sequence[int],
        members: int,
        dropout: float,
        bins: int,
        embedding: int,
        gain: float,
    ) -> None:
        super().__init__()
        bins = min(bins, max(1, MAX_BINS // max(1, numeric)))
        embedding = min(embedding, max(1, MAX_EMBEDDED // max(1, numeric)))
        widths = [inputs + numeric * (embedding - 1), *hidden]
        self.numeric, self.is_fitted = numeric, nn.Buffer(torch.tensor(False))
        self.embed = PiecewiseLinear(numeric, bins, embedding, gain) if numeric else None
        # Random signs make the members differ from the first step on.
        self.scales = nn.Parameter(torch.randn(members, widths[0]).sign())
        self.shared = nn.Sequential()
        for before, after in pairwise(widths):
            self.shared.extend([nn.Linear(before, after), nn.ReLU(), nn.Dropout(dropout)])
        bound = widths[-1] ** -0.5
        self.heads = nn.Parameter(torch.empty(members, widths[-1], outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def fit(self, train: Samples) -> None:
        if self.embed:
            count = min(len(train), max(100, MAX_VALUES // self.scales.shape[1]))
            rows = evenly_spaced(torch.arange(len(train)), count)
            self.embed.fit(train.transform(train.x[rows])[:, : self.numeric].cpu())
        self.is_fitted.fill_(True)

    def forward(self, x: Tensor) -> Tensor:  # (rows, inputs) -> (members, rows, outputs)
        if self.embed:
            x = torch.cat([self.embed(x[:, : self.numeric]), x[:, self.numeric :]], dim=1)
        features = self.shared(x * self.scales[:, None])  # (members, rows, width)
        return torch.baddbmm(self.bias, features, self.heads)


class Ensemble(Supervised):
    """Trains each member on its own loss, but predicts and logs with the members' average."""

    net: Members

    def average(self, outputs: Tensor) -> Tensor:  # (members, rows, outputs) -> (rows, outputs)
        raise NotImplementedError

    def member_loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        raise NotImplementedError

    def fit_buffers(self, train: Samples) -> None:
        self.net.fit(train)

    def on_fit_start(self) -> None:
        # On a resume or with `init_from`, the loaded weights depend on the loaded buffers.
        if not self.net.is_fitted:
            data = typed_trainer(self.trainer).datamodule
            train = samples_of(data.train_dataloader()) if data else None
            assert train is not None
            self.fit_buffers(train)

    def forward(self, x: Tensor) -> Tensor:
        return self.average(self.net(x))

    def training_step(self, batch: Batch, batch_idx: int = 0) -> Tensor:
        x, y = batch
        outputs = self.net(x)
        loss = self.member_loss(outputs, y)
        self.log_scores(self.average(outputs.detach()), y, "train")
        return loss


class EnsembleClassifier(Ensemble, TableClassifier):
    build_net = Members

    def __init__(self, *args: Any, balanced: bool, **net: Any) -> None:
        super().__init__(*args, **net)
        self.balanced = balanced
        self.class_weights = nn.Buffer(torch.ones(self.net.bias.shape[-1]))

    def fit_buffers(self, train: Samples) -> None:
        super().fit_buffers(train)
        # These are saved even if unused, as a run that starts from this one may ask for them.
        counts = train.y.cpu().bincount(minlength=len(self.class_weights))
        balanced = len(train) / (counts.count_nonzero() * counts)
        self.class_weights.copy_(balanced.where(counts > 0, 1))

    def average(self, outputs: Tensor) -> Tensor:
        """The logarithms of the members' mean probabilities, which serve as logits."""
        return outputs.float().log_softmax(dim=2).logsumexp(dim=0) - math.log(len(outputs))

    def cross_entropy(self, logits: Tensor, target: Tensor) -> Tensor:
        if not self.balanced:
            return F.cross_entropy(logits, target)
        # torch's mean would divide by each batch's total weight, and so depend on the batch size.
        return F.cross_entropy(logits, target, self.class_weights, reduction="sum") / len(target)

    def member_loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return self.cross_entropy(outputs.flatten(0, 1), target.repeat(len(outputs)))

    def score(self, output: Tensor, target: Tensor) -> Scores:
        accuracy = (output.argmax(dim=1) == target).float().mean()
        return {"loss": self.cross_entropy(output, target), "acc": accuracy}


class EnsembleRegressor(Ensemble, TableRegressor):
    build_net = Members

    def average(self, outputs: Tensor) -> Tensor:
        return self.in_units(outputs.mean(dim=0))

    def member_loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        standardised = (target.reshape(outputs.shape[1:]) - self.mean) / self.std
        return (outputs - standardised.float()).square().mean()


def table_ensemble(
    data_info: DataInfo,
    hidden: Sequence[int] = (64, 64, 64),
    members: int = 8,
    dropout: float = 0.0,
    bins: int = 48,
    embedding: int = 4,
    class_weights: Literal["balanced"] | None = None,
    optimizer: OptimizerConfig = None,
) -> Supervised:
    fitted, shape = data_info.fitted or {}, data_info.input_shape or []
    require("columns" in fitted, "model=table_ensemble needs data=table")
    require(all(width >= 1 for width in hidden), "model.hidden must hold widths of 1 or more")
    require(0 <= dropout < 1, "model.dropout must be at least 0 and below 1")
    sizes = {"members": members, "bins": bins, "embedding": embedding}
    for name, size in sizes.items():
        require(size >= 1, f"model.{name} must be 1 or more")
    numeric = sum("scale" in column for column in fitted["columns"])
    net: dict[str, Any] = {"numeric": numeric, "hidden": hidden, "dropout": dropout, **sizes}
    net["gain"] = CLASSIFIER_GAIN if data_info.classes else REGRESSOR_GAIN
    if classes := data_info.classes:
        balanced = class_weights == "balanced"
        return EnsembleClassifier(shape, len(classes), optimizer, balanced=balanced, **net)
    require(not class_weights, "model.class_weights needs classes, but the target is a quantity")
    float64 = bool(fitted.get("float64"))
    return EnsembleRegressor(shape, fitted["mean"], fitted["std"], optimizer, float64, **net)
