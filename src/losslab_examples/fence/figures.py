"""The fence example's figures, from the final weights."""

from pathlib import Path

import torch
from pytorch_lightning import LightningModule, Trainer

from losslab.callbacks.history import HistoryReader
from losslab.plots.style import save_figure
from losslab.runs.csv_files import csv_text
from losslab.runs.files import write_text
from losslab_examples.fence.data import FenceData
from losslab_examples.fence.model import Replicas
from losslab_examples.fence.plots import fence_figure, replicas_figure


class FenceFigures(HistoryReader):
    """fence.png for one model; a table, a scatter and the best and worst for replicas."""

    @torch.no_grad()
    def on_fit_end(self, trainer: Trainer, module: LightningModule) -> None:
        data, folder = vars(trainer)["datamodule"], Path(trainer.default_root_dir)
        if not isinstance(data, FenceData):
            return
        was_training, dtype = module.training, next(module.parameters()).dtype
        # (replicas, points), with one replica for a plain model
        estimates = module.eval()(data.grid.to(dtype)).float().view(-1, len(data.grid))
        module.train(was_training)
        points = {name: (x.numpy(), y.numpy()) for name, (x, y) in data.splits.items()}
        truth, name = data.field.flatten(), f"{data.function}, {data.split} split"

        def draw(replica: int, rows: list[dict[str, float]], title: str, file: str) -> None:
            figure = fence_figure(truth.numpy(), estimates[replica].numpy(), points, rows, title)
            save_figure(figure, folder / file)

        if not isinstance(module, Replicas):
            return draw(0, self.history.rows, f"{name}: final weights", "fence.png")
        errors = (estimates - truth).square()
        losses = {
            f"{k}/loss": errors[:, index].mean(1).numpy() for k, index in data.indices.items()
        }
        table = zip(range(len(errors)), *(loss.tolist() for loss in losses.values()), strict=True)
        write_text(folder / "replicas.csv", csv_text([["replica", *losses], *table]))
        save_figure(replicas_figure(losses, name), folder / "replicas.png")
        order = losses["val/loss"].argsort()
        for word, replica in {"best": order[0], "worst": order[-1]}.items():
            title = f"{name}: replica {replica}, the {word} by validation loss"
            draw(replica, module.history_of(replica), title, f"fence_{word}.png")
