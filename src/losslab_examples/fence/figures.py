"""Figures of the final weights: fence.png, or for replicas a scatter and the best and worst."""

from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor
from torchmetrics.functional import spearman_corrcoef

from losslab.callbacks.history import HistoryReader
from losslab.curves.chart import draw_pair
from losslab.curves.history import Row
from losslab.curves.style import TRAIN, VAL, new_figure, save_figure
from losslab.files.atomic import write_text
from losslab.files.csv_output import csv_text
from losslab.lightning_patches.typed import typed_trainer
from losslab_examples.fence.data import SIDE, FenceData
from losslab_examples.fence.model import Replicas

FIELD: dict[str, Any] = {"cmap": "PuOr", "vmin": -1, "vmax": 1}


class FenceFigures(HistoryReader):
    needs_every_step = False

    def __init__(self) -> None:
        self.curves: dict[str, Tensor] = {}  # split -> each replica's loss: (epochs, replicas)

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, saved: dict) -> None:
        saved["curves"] = self.curves

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, saved: dict) -> None:
        self.curves = saved.get("curves", {})

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        data = typed_trainer(trainer).datamodule
        if isinstance(module, Replicas) and isinstance(data, FenceData):
            for split in ("train", "val"):
                now = losses_on(module, *data.splits[split])[None]
                self.curves[split] = torch.cat([self.curves.get(split, now[:0]), now])

    def on_fit_end(self, trainer: Trainer, module: LightningModule) -> None:
        data, folder = typed_trainer(trainer).datamodule, self.history.run.path
        if not isinstance(data, FenceData):
            return
        fields, name = estimate(module, data.grid), f"{data.function}, {data.split} split"
        if not isinstance(module, Replicas):
            figure = fence_figure(data, fields[0], self.history.rows, f"{name}: final weights")
            return save_figure(figure, folder / "fence.png")
        losses = {f"{split}/loss": losses_on(module, *xy) for split, xy in data.splits.items()}
        table = ([i, *row] for i, row in enumerate(torch.stack([*losses.values()], 1).tolist()))
        write_text(folder / "replicas.csv", csv_text([["replica", *losses], *table]))
        save_figure(replicas_figure(losses, name), folder / "replicas.png")
        order = losses["val/loss"].argsort().tolist()
        for word, replica in {"best": order[0], "worst": order[-1]}.items():
            pairs = torch.stack([curve[:, replica] for curve in self.curves.values()], 1).tolist()
            rows = [{"epoch": i, "train/loss": t, "val/loss": v} for i, (t, v) in enumerate(pairs)]
            title = f"{name}: replica {replica}, the {word} by validation loss"
            figure = fence_figure(data, fields[replica], rows, title)
            save_figure(figure, folder / f"fence_{word}.png")


@torch.no_grad()
def estimate(module: LightningModule, x: Tensor) -> Tensor:  # -> (replicas or 1, points)
    was_training = module.training
    y = module.eval()(x.to(next(module.parameters())))
    module.train(was_training)
    return y.float().cpu().reshape(-1, len(x))


def losses_on(module: LightningModule, x: Tensor, y: Tensor) -> Tensor:
    return (estimate(module, x) - y.T).square().mean(dim=1)


def fence_figure(data: FenceData, field: Tensor, rows: list[Row], title: str) -> Any:
    def show(axes: Any, values: Tensor, name: str, **colours: Any) -> Any:
        axes.set(title=name, xlabel="a", ylabel="b")
        image = values.view(SIDE, SIDE).T.numpy()  # b changes fastest in the flat grid
        return axes.imshow(image, origin="lower", extent=(0, 1, 0, 1), **colours)

    figure = new_figure(9, 11.5, title)
    (true, estimated), (train, val), (curves, error) = figure.subplots(3, 2)
    show(true, data.field, "true field", **FIELD)
    figure.colorbar(show(estimated, field, "estimated field", **FIELD), label="value")
    for axes, split, style, marker in ((train, "train", TRAIN, "o"), (val, "val", VAL, "s")):
        x, y = (tensor.numpy() for tensor in data.splits[split])
        dots = axes.scatter(*x.T, c=y, s=16, marker=marker, ec="0.4", lw=0.3, **FIELD)
        axes.set_title(f"{len(x)} {style['label']} points", color=style["color"])
        axes.set(xlabel="a", ylabel="b", xlim=(0, 1), ylim=(0, 1), aspect=1)
    figure.colorbar(dots, label="value")
    draw_pair(curves, rows, "loss")
    curves.set(title="mean squared error", box_aspect=1)
    figure.legend(handles=curves.lines, loc="outside lower left", ncols=2, frameon=False)
    misses = (field - data.field.flatten()).abs()
    image = show(error, misses, "error of the estimate", cmap="Greys", vmin=0, vmax=2)
    figure.colorbar(image, label="absolute error")
    return figure


def replicas_figure(losses: dict[str, Tensor], name: str) -> Any:
    test = losses["test/loss"]
    figure = new_figure(9, 4.2, f"{name}: {len(test)} replicas at their final weights")
    left, right = figure.subplots(1, 2, sharey=True)
    for axes, split, style, marker in ((left, "val", VAL, "s"), (right, "train", TRAIN, "o")):
        loss = losses[f"{split}/loss"]
        axes.scatter(loss.numpy(), test.numpy(), color=style["color"], marker=marker)
        axes.set(xlabel=f"{style['label']} loss", ylabel="test loss")
        axes.set_title(f"rank correlation {spearman_corrcoef(loss, test):.2f}")
        axes.grid(alpha=0.3)
    return figure
