"""`predict`: labels for images, or outputs for the rows of a CSV file."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol, runtime_checkable

from losslab.console import printable
from losslab.data.info import DataInfo
from losslab.errors import require
from losslab.files.csv_output import csv_text
from losslab.runs.code_choice import chosen_code
from losslab.runs.folder import Run
from losslab.verbs import parser_for


@runtime_checkable
class ReadsFiles(Protocol):
    """A model whose predictions are neither labels nor numbers."""

    def predict_file(self, path: Path, info: DataInfo) -> str: ...


def main(arguments: list[str]) -> None:
    parser = parser_for("predict")
    parser.add_argument(
        "files", metavar="FILE", nargs="+", type=Path, help="image, folder or table"
    )
    options = parser.parse_args(arguments)
    run = Run.open(options.run)
    for path in options.files:
        require(path.exists(), f"{path} does not exist")

    def digest() -> list[int]:
        from losslab.process.random_state import seed_all

        seed_all(0)  # A model may draw samples.
        return [hash(text) for text in predictions(run, options.files)]

    with chosen_code(run, options.code, digest):
        for text in predictions(run, options.files):
            sys.stdout.write(printable(text) if sys.stdout.isatty() else text)


def predictions(run: Run, files: list[Path]) -> Iterator[str]:
    import torch

    from losslab.inference.predictions import predict_images, predict_rows
    from losslab.training.weights import load_model

    config, info = run.config(), run.data_info()
    model = load_model(run, config)
    texts: Iterator[str]
    if isinstance(model, ReadsFiles):
        texts = (f"{model.predict_file(path, info)}\n" for path in files)
    elif info.columns:
        texts = map(csv_text, predict_rows(run, config, info, model, files))
    else:
        texts = map(csv_text, predict_images(run, config, info, model, files))
    with torch.inference_mode():
        yield from texts
