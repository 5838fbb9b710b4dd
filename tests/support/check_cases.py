"""Test cases for `losslab check`: four kinds of model, each healthy or with one fault.

`kind` selects the model and data, and `variant` selects the fault or a harmless change. The
expected findings are model-labelled: each names the fault that was put in.
"""

import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

CLASSES, LENGTH, TOKENS = 4, 12, 16


def samples(kind, count, seed):
    generator = torch.Generator().manual_seed(seed)
    y = torch.randint(CLASSES, (count,), generator=generator)
    if kind == "conv":  # The class is the position of a bright bar.
        x = 0.6 * torch.rand(count, 1, 12, 12, generator=generator)
        x[torch.arange(count), 0, 3 * y] += 0.4
    elif kind == "recurrent":  # The class is the frequency of a wave.
        phase = 6 * torch.rand(count, 1, generator=generator)
        x = (torch.arange(LENGTH) * 0.4 * (1 + y[:, None]) + phase).sin()[..., None]
        x = x + 0.2 * torch.randn(count, LENGTH, 2, generator=generator)
    elif kind == "attention":  # Each token is the previous one plus a small random step.
        steps = torch.randint(1, 3, (count, LENGTH + 1), generator=generator)
        text = (steps.cumsum(1) + 4 * y[:, None]) % TOKENS
        x, y = text[:, :-1], text[:, 1:]
    else:
        x = torch.randn(count, 6, generator=generator)
        y = x[:, 0] * x[:, 1] + x[:, 2] + 0.1 * torch.randn(count, generator=generator)
    return x, y


class Data(pl.LightningDataModule):
    def __init__(self, kind, variant):
        super().__init__()
        self.variant = variant
        self.train, self.val = samples(kind, 960, 0), samples(kind, 192, 1)

    def loader(self, x, y, is_train):
        variant, x, y = self.variant, x.clone(), y.clone()
        if variant in ("bytes", "bytes into batch norm") or (
            variant == "bytes in validation" and not is_train
        ):
            x = 255 * x
        elif variant == "divided twice":
            x = x / 255
        elif variant == "one large column":
            x[:, 4] = 5000 + 1000 * x[:, 4]
        elif variant == "large targets":
            y = 2e5 + 5e4 * y
        elif variant == "nan cell":
            x[100, 1] = torch.nan
        elif variant == "nan target":
            y[7] = torch.nan
        elif variant == "labels from one":
            y = y + 1
        elif variant == "rare token":
            x[150, 3] = TOKENS
        elif variant == "target column":
            x[:, 5] = 2 * y + 1
        elif variant == "unshifted":
            y = x
        elif variant == "shared" and not is_train:
            x[:60], y[:60] = self.train[0][:60], self.train[1][:60]
        elif variant == "normalised in training" and is_train:
            x = (x - x.mean()) / x.std()
        elif variant == "other class order" and not is_train:
            y = (y + 1) % CLASSES
        elif variant == "unpaired":
            y = y[torch.randperm(len(y), generator=torch.Generator().manual_seed(2))]
        elif variant == "noisy labels":
            y[::4] = y[::4].flip(0)
        elif variant in ("sorted", "sorted and shuffled"):
            x, y = x[y.argsort()], y.sort().values
        return DataLoader(TensorDataset(x, y), 32, shuffle=is_train and variant != "sorted")

    def train_dataloader(self):
        return self.loader(*self.train, True)

    def val_dataloader(self):
        return self.loader(*self.val, False)

    def test_dataloader(self):
        raise AssertionError("check must not read the test set")


class Model(pl.LightningModule):
    def __init__(self, kind, variant, lr=0.003):
        super().__init__()
        self.kind, self.variant, self.lr = kind, variant, lr
        if kind == "conv":
            first = [nn.BatchNorm2d(1)] * (variant == "bytes into batch norm")
            layers = (
                nn.Conv2d(1, 8, 3),
                nn.ReLU(),
                nn.MaxPool2d(2),
                nn.Flatten(),
                nn.Linear(200, 32),
            )
            self.body = nn.Sequential(*first, *layers, nn.ReLU())
        elif kind == "recurrent":
            self.body = nn.GRU(2, 32, batch_first=variant != "time first")
        elif kind == "attention":
            self.embed, self.position = (
                nn.Embedding(TOKENS, 32),
                nn.Parameter(torch.zeros(LENGTH, 32)),
            )
            self.body = nn.TransformerEncoderLayer(
                32, 2, 64, 0.1, batch_first=variant != "time first"
            )
        else:
            self.body = nn.Sequential(nn.Linear(6, 32), nn.ReLU())
        depth = {
            "deep sigmoids": 10,
            "deep relus": 25,
            "large init": 4,
            "deep with skips": 25,
        }.get(variant, 1)
        layers = [nn.Linear(32, 32) for _ in range(depth)]
        self.middle = layers if variant == "plain list" else nn.ModuleList(layers)
        self.head = nn.Linear(32, {"table": 1, "attention": TOKENS}.get(kind, CLASSES))
        for name, weight in self.named_parameters():
            if variant == "large init" and weight.dim() > 1:
                nn.init.normal_(weight)
            elif variant == "zero init" or (variant == "zero head" and name.startswith("head")):
                nn.init.zeros_(weight)
            elif variant == "constant init":
                nn.init.constant_(weight, 0.02)
            elif variant == "dead" and name == "middle.0.bias":
                nn.init.constant_(weight, -5)
        self.body.requires_grad_(variant != "frozen body")

    def forward(self, x):
        variant = self.variant
        if self.kind == "attention":
            size = len(x) if variant == "time first" else LENGTH
            mask = nn.Transformer.generate_square_subsequent_mask(size)
            h = self.body(self.embed(x) + self.position, None if variant == "no mask" else mask)
        else:
            h = self.body(x)[0][:, -1] if self.kind == "recurrent" else self.body(x)
        h = h.detach() if variant == "detached" else h - h.mean(0) if variant == "batch mean" else h
        for layer in self.middle:
            after = (torch.sigmoid if variant == "deep sigmoids" else torch.relu)(layer(h))
            h = h + 0.1 * after if variant == "deep with skips" else after
        if variant in ("dropout", "dropout always"):
            h = F.dropout(h, 0.3, self.training or variant == "dropout always")
        h = h + 0.1 * torch.randn_like(h) if variant == "noise always" else h
        endings = {"softmax": lambda y: y.softmax(-1), "log softmax": lambda y: y.log_softmax(-1)}
        endings |= {"sigmoid": torch.sigmoid, "relu": torch.relu}
        return endings.get(variant, lambda y: y)(self.head(h))

    def loss(self, batch):
        output, y = self(batch[0]), batch[1]
        if self.variant in ("by hand", "broadcast by hand"):
            return ((output if "broadcast" in self.variant else output[:, 0]) - y).square().mean()
        if self.kind == "table":
            return F.mse_loss(output if self.variant == "broadcast" else output[:, 0], y)
        if self.variant == "raw binary":
            return F.binary_cross_entropy(output, F.one_hot(y, CLASSES).float())
        kind = F.nll_loss if self.variant in ("log softmax", "raw nll") else F.cross_entropy
        return kind(output.flatten(0, -2), y.flatten())

    def training_step(self, batch, batch_idx):
        self.log("train_loss", loss := self.loss(batch))
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.loss(batch))

    def configure_optimizers(self):
        weights = self.head.parameters() if self.variant == "head only" else self.parameters()
        if self.variant.startswith("sgd"):
            return torch.optim.SGD(weights, 5 if "high" in self.variant else 0.03, momentum=0.9)
        return torch.optim.Adam(
            weights, {"high lr": 1.0, "low lr": 1e-6}.get(self.variant, self.lr)
        )


# Each expected finding maps to its cases, written as "kind: variant". None means healthy.
EXPECTED = {
    None: """conv: none, recurrent: none, attention: none, table: none, conv: dropout, conv: sgd,
        conv: log softmax, conv: bytes into batch norm, conv: frozen body, conv: noisy labels,
        conv: sorted and shuffled, recurrent: zero head, recurrent: sgd, attention: dropout,
        attention: zero head, table: by hand, table: deep with skips, table: sgd""",
    "loss_mismatch": """conv: softmax, attention: softmax, recurrent: raw nll, conv: raw binary,
        table: broadcast, table: broadcast by hand, table: sigmoid, table: relu""",
    "no_gradient": "conv: detached, attention: detached, table: plain list, recurrent: head only",
    "vanishing_signal": """table: deep sigmoids, conv: deep relus, recurrent: dead,
        conv: zero init, table: constant init""",
    "exploding_signal": "table: large init, conv: large init",
    "unscaled_data": """conv: bytes, conv: divided twice, recurrent: bytes, table: one large column,
        table: large targets""",
    "bad_values": """table: nan cell, recurrent: nan cell, table: nan target, conv: labels from one,
        attention: rare token""",
    "rate_too_high": "conv: high lr, recurrent: high lr, attention: high lr, table: sgd high",
    "rate_too_low": "conv: low lr, attention: low lr, table: low lr",
    "samples_mixed": """recurrent: time first, attention: time first, attention: no mask,
        table: batch mean""",
    "leak": "conv: shared, recurrent: shared, table: target column, attention: unshifted",
    "not_shuffled": "conv: sorted, recurrent: sorted, table: sorted",
    "eval_mismatch": """conv: bytes in validation, conv: normalised in training,
        table: dropout always, recurrent: noise always, conv: other class order""",
    "no_signal": "conv: unpaired, table: unpaired, recurrent: unpaired",
}
CASES = {each.strip(): kind for kind, names in EXPECTED.items() for each in names.split(",")}
