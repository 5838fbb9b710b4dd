"""Programs for `check`: four kinds of model, each healthy or with one fault. The labels are
model-labelled: each says which fault was put in."""

import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

CLASSES, LENGTH, TOKENS = 4, 12, 16


def samples(kind, count, seed):
    generator = torch.Generator().manual_seed(seed)
    y = torch.randint(CLASSES, (count,), generator=generator)
    if kind == "conv":  # a bright bar, whose place is the class
        x = 0.6 * torch.rand(count, 1, 12, 12, generator=generator)
        x[torch.arange(count), 0, 3 * y] += 0.4
    elif kind == "recurrent":  # a wave, whose frequency is the class
        phase = 6 * torch.rand(count, 1, generator=generator)
        x = (torch.arange(LENGTH) * 0.4 * (1 + y[:, None]) + phase).sin()[..., None]
        x = x + 0.2 * torch.randn(count, LENGTH, 2, generator=generator)
    elif kind == "attention":  # each token is the one before plus a small random step
        steps = torch.randint(1, 3, (count, LENGTH + 1), generator=generator)
        text = (steps.cumsum(1) + 4 * y[:, None]) % TOKENS
        x, y = text[:, :-1], text[:, 1:]
    else:
        x = torch.randn(count, 6, generator=generator)
        y = x[:, 0] * x[:, 1] + x[:, 2] + 0.1 * torch.randn(count, generator=generator)
    return x, y


class Data(pl.LightningDataModule):
    def __init__(self, kind, twist):
        super().__init__()
        self.twist = twist
        self.train, self.val = samples(kind, 960, 0), samples(kind, 192, 1)

    def loader(self, x, y, is_train):
        twist, x, y = self.twist, x.clone(), y.clone()
        if twist in ("bytes", "bytes into batch norm") or (
            twist == "bytes in validation" and not is_train
        ):
            x = 255 * x
        elif twist == "divided twice":
            x = x / 255
        elif twist == "one large column":
            x[:, 4] = 5000 + 1000 * x[:, 4]
        elif twist == "large targets":
            y = 2e5 + 5e4 * y
        elif twist == "nan cell":
            x[100, 1] = torch.nan
        elif twist == "nan target":
            y[7] = torch.nan
        elif twist == "labels from one":
            y = y + 1
        elif twist == "rare token":
            x[150, 3] = TOKENS
        elif twist == "target column":
            x[:, 5] = 2 * y + 1
        elif twist == "unshifted":
            y = x
        elif twist == "shared" and not is_train:
            x[:60], y[:60] = self.train[0][:60], self.train[1][:60]
        elif twist == "normalised in training" and is_train:
            x = (x - x.mean()) / x.std()
        elif twist == "other class order" and not is_train:
            y = (y + 1) % CLASSES
        elif twist == "unpaired":
            y = y[torch.randperm(len(y), generator=torch.Generator().manual_seed(2))]
        elif twist == "noisy labels":
            y[::4] = y[::4].flip(0)
        elif twist in ("sorted", "sorted and shuffled"):
            x, y = x[y.argsort()], y.sort().values
        return DataLoader(TensorDataset(x, y), 32, shuffle=is_train and twist != "sorted")

    def train_dataloader(self):
        return self.loader(*self.train, True)

    def val_dataloader(self):
        return self.loader(*self.val, False)

    def test_dataloader(self):
        raise AssertionError("check must not read the test set")


class Model(pl.LightningModule):
    def __init__(self, kind, twist, lr=0.003):
        super().__init__()
        self.kind, self.twist, self.lr = kind, twist, lr
        if kind == "conv":
            first = [nn.BatchNorm2d(1)] * (twist == "bytes into batch norm")
            layers = (
                nn.Conv2d(1, 8, 3),
                nn.ReLU(),
                nn.MaxPool2d(2),
                nn.Flatten(),
                nn.Linear(200, 32),
            )
            self.body = nn.Sequential(*first, *layers, nn.ReLU())
        elif kind == "recurrent":
            self.body = nn.GRU(2, 32, batch_first=twist != "time first")
        elif kind == "attention":
            self.embed, self.place = nn.Embedding(TOKENS, 32), nn.Parameter(torch.zeros(LENGTH, 32))
            self.body = nn.TransformerEncoderLayer(
                32, 2, 64, 0.1, batch_first=twist != "time first"
            )
        else:
            self.body = nn.Sequential(nn.Linear(6, 32), nn.ReLU())
        depth = {
            "deep sigmoids": 10,
            "deep relus": 25,
            "large start": 4,
            "deep with skips": 25,
        }.get(twist, 1)
        layers = [nn.Linear(32, 32) for _ in range(depth)]
        self.middle = layers if twist == "plain list" else nn.ModuleList(layers)
        self.head = nn.Linear(32, {"table": 1, "attention": TOKENS}.get(kind, CLASSES))
        for name, weight in self.named_parameters():
            if twist == "large start" and weight.dim() > 1:
                nn.init.normal_(weight)
            elif twist == "zero start" or (twist == "zero head" and name.startswith("head")):
                nn.init.zeros_(weight)
            elif twist == "constant start":
                nn.init.constant_(weight, 0.02)
            elif twist == "dead" and name == "middle.0.bias":
                nn.init.constant_(weight, -5)
        self.body.requires_grad_(twist != "frozen body")

    def forward(self, x):
        twist = self.twist
        if self.kind == "attention":
            size = len(x) if twist == "time first" else LENGTH
            mask = nn.Transformer.generate_square_subsequent_mask(size)
            h = self.body(self.embed(x) + self.place, None if twist == "no mask" else mask)
        else:
            h = self.body(x)[0][:, -1] if self.kind == "recurrent" else self.body(x)
        h = h.detach() if twist == "detached" else h - h.mean(0) if twist == "batch mean" else h
        for layer in self.middle:
            after = (torch.sigmoid if twist == "deep sigmoids" else torch.relu)(layer(h))
            h = h + 0.1 * after if twist == "deep with skips" else after
        if twist in ("dropout", "dropout always"):
            h = F.dropout(h, 0.3, self.training or twist == "dropout always")
        h = h + 0.1 * torch.randn_like(h) if twist == "noise always" else h
        endings = {"softmax": lambda y: y.softmax(-1), "log softmax": lambda y: y.log_softmax(-1)}
        endings |= {"sigmoid": torch.sigmoid, "relu": torch.relu}
        return endings.get(twist, lambda y: y)(self.head(h))

    def loss(self, batch):
        output, y = self(batch[0]), batch[1]
        if self.twist in ("by hand", "broadcast by hand"):
            return ((output if "broadcast" in self.twist else output[:, 0]) - y).square().mean()
        if self.kind == "table":
            return F.mse_loss(output if self.twist == "broadcast" else output[:, 0], y)
        if self.twist == "raw binary":
            return F.binary_cross_entropy(output, F.one_hot(y, CLASSES).float())
        kind = F.nll_loss if self.twist in ("log softmax", "raw nll") else F.cross_entropy
        return kind(output.flatten(0, -2), y.flatten())

    def training_step(self, batch, batch_idx):
        self.log("train_loss", loss := self.loss(batch))
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.loss(batch))

    def configure_optimizers(self):
        weights = self.head.parameters() if self.twist == "head only" else self.parameters()
        if self.twist.startswith("sgd"):
            return torch.optim.SGD(weights, 5 if "high" in self.twist else 0.03, momentum=0.9)
        return torch.optim.Adam(
            weights, {"high rate": 1.0, "low rate": 1e-6}.get(self.twist, self.lr)
        )


# The first finding -> its programs, as "kind: twist"
EXPECTED = {
    None: """conv: none, recurrent: none, attention: none, table: none, conv: dropout, conv: sgd,
        conv: log softmax, conv: bytes into batch norm, conv: frozen body, conv: noisy labels,
        conv: sorted and shuffled, recurrent: zero head, recurrent: sgd, attention: dropout,
        attention: zero head, table: by hand, table: deep with skips, table: sgd""",
    "loss_mismatch": """conv: softmax, attention: softmax, recurrent: raw nll, conv: raw binary,
        table: broadcast, table: broadcast by hand, table: sigmoid, table: relu""",
    "no_gradient": "conv: detached, attention: detached, table: plain list, recurrent: head only",
    "vanishing_signal": """table: deep sigmoids, conv: deep relus, recurrent: dead, conv: zero start,
        table: constant start""",
    "exploding_signal": "table: large start, conv: large start",
    "unscaled_data": """conv: bytes, conv: divided twice, recurrent: bytes, table: one large column,
        table: large targets""",
    "bad_values": """table: nan cell, recurrent: nan cell, table: nan target, conv: labels from one,
        attention: rare token""",
    "rate_too_high": "conv: high rate, recurrent: high rate, attention: high rate, table: sgd high",
    "rate_too_low": "conv: low rate, attention: low rate, table: low rate",
    "samples_mixed": "recurrent: time first, attention: time first, attention: no mask, table: batch mean",
    "leak": "conv: shared, recurrent: shared, table: target column, attention: unshifted",
    "not_shuffled": "conv: sorted, recurrent: sorted, table: sorted",
    "eval_mismatch": """conv: bytes in validation, conv: normalised in training, table: dropout always,
        recurrent: noise always, conv: other class order""",
    "no_signal": "conv: unpaired, table: unpaired, recurrent: unpaired",
}
PROGRAMS = {each.strip(): kind for kind, names in EXPECTED.items() for each in names.split(",")}
