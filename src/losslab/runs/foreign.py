"""Histories that other programs wrote: Keras's and Lightning's CSVLogger, or a spreadsheet."""

from collections import defaultdict
from pathlib import Path

from losslab.analysis.history import Row
from losslab.analysis.names import METRICS, STAGES, fold, spellings
from losslab.errors import Failure
from losslab.files.csv_input import CsvFile, is_empty

COLUMNS = {"lr": ["lr", "learning_rate"]} | {
    f"{stage}/{metric}": spellings(stage, metric, bare=stage == "train")
    for metric in METRICS
    for stage in STAGES
}


def read_history(path: Path, train: str | None = None, val: str | None = None) -> list[Row]:
    """`train` and `val` name the loss columns where the usual spellings do not."""
    named = {key: [name] for key, name in {"train/loss": train, "val/loss": val}.items() if name}
    names = COLUMNS | named
    losses = {fold(name) for name in names["train/loss"] + names["val/loss"]}
    wanted = "a loss column; name the columns with --train-column and --val-column"
    table = CsvFile(path, lambda cells: bool(cells & losses), wanted)
    columns = {key: at for key in names if (at := table.column(*names[key])) is not None}
    for key in {"train/loss", "val/loss"} - columns.keys():
        known = {fold(name) for spelt in names.values() for name in spelt}
        unused = [cell for cell in table.header if "loss" in fold(cell) and fold(cell) not in known]
        if key in named or unused:
            option = f"--{key.split('/')[0]}-column"
            raise Failure(f"{path}: no {key} column among {table.header}; name it with {option}")

    epoch_at, has_steps = table.column("epoch", "epochs"), table.column("step") is not None
    values: dict[int, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    frame = table.read()
    if epoch_at is not None:  # not a total, a note, or a row of Lightning's that has no epoch
        frame = frame[[cell[:1].isdigit() for cell in frame[epoch_at]]] if len(frame) else frame
    epochs = range(len(frame)) if epoch_at is None else table.numbers(frame[epoch_at]).astype(int)
    for key, at in columns.items():
        cells = zip(frame.index, epochs, table.numbers(frame[at]), is_empty(frame[at]), strict=True)
        for line, epoch, value, empty in cells:
            if not empty:
                if values[epoch][key] and not has_steps:
                    raise Failure(f"{path}, line {line}: epoch {epoch} again; is this two runs?")
                values[int(epoch)][key].append(float(value))
    # Lightning's logger can write many rows an epoch: their mean stands for it.
    rows: list[Row] = [
        {"epoch": int(epoch)}
        | {key: sum(found) / len(found) for key, found in values[epoch].items()}
        for epoch in sorted(values)
        if values[epoch].keys() & {"train/loss", "val/loss"}
    ]
    if not rows:
        raise Failure(f"{path}: no rows with an epoch and a loss")
    return rows
