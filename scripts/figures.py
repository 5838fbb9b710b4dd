"""Regenerates docs/images/ from real runs. Give name prefixes to redraw only some images."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
DATA = os.environ.get("LOSSLAB_TEST_DATA", "data")  # holds datasets that are not downloaded
FUNCTIONS = ("diagonal", "arc", "saddle")
# Maps the overrides of each `train` run to {image name in the docs: file in the run's folder}.
RUNS = {
    "experiment=fence": {"overfitting": "loss.png", "fence": "fence.png"},
    "experiment=fence data.split=random": {"fence_random": "loss.png"},
    **{
        f"experiment=fence_study data.function={function}": {
            f"fence_study_{function}": "replicas.png",
            f"fence_study_{function}_best": "fence_best.png",
            f"fence_study_{function}_worst": "fence_worst.png",
        }
        for function in FUNCTIONS
    },
    "experiment=mnist": {"mnist": "loss.png", "mnist_surface": "surface.png"},
    "experiment=mnist_fast": {"mnist_fast": "loss.png", "mnist_confusion": "confusion.png"},
    f"experiment=text data.file={DATA}/shakespeare.txt": {"text": "loss.png"},
    f"experiment=table data.file={DATA}/penguins.csv data.target=body_mass_g data.test_size=0.2": {
        "table_mistakes": "mistakes.png"
    },
    "experiment=finetune data=fashion_mnist data.size=64 data.train_size=1000 data.val_size=200": {
        "finetune_mistakes": "mistakes.png"
    },
    "experiment=linear": {"linear": "loss_grid.png"},
    "experiment=linear_bias": {"linear_bias": "loss_grid.png"},
    "experiment=linear optimizer.lr=0.25 trainer.max_epochs=20": {"diverged": "loss.png"},
    "experiment=linear optimizer.lr=0.001": {"still_improving": "loss.png"},
    "experiment=fence model.hidden=[1] optimizer.lr=0.0002 trainer.max_epochs=100": {
        "underfitting": "loss.png"
    },
    "-m experiment=alexnet_small scheduler=none,step_decay,plateau seed=0,1,2": {
        "alexnet_schedules": "comparison.png",
        "oscillating": "0/loss.png",
    },
}
# These files are written by a second command, after training.
MADE_BY = {"surface.png": "surface", "confusion.png": "evaluate", "mistakes.png": "evaluate"}


def run(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "losslab", *arguments], check=True)


def save(source: Path, image: str) -> None:
    """Copies a figure into docs/images/, reduced to 256 colours to keep the repository small."""
    colours = Image.open(source).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE)
    colours.save(ROOT / f"docs/images/{image}.png")


def main() -> None:
    if "range_test".startswith(tuple(sys.argv[1:] or [""])):
        with tempfile.TemporaryDirectory() as folder:  # `check` is expected to exit with 1 here.
            subprocess.run([sys.executable, "-m", "losslab", "check", "optimizer.lr=3"], cwd=folder)
            save(Path(folder, "range_test.png"), "range_test")
    for overrides, images in RUNS.items():
        experiment = overrides.partition("experiment=")[2].split()[0]
        wanted = any(image.startswith(tuple(sys.argv[1:] or [""])) for image in images)
        if not wanted or not (ROOT / "conf/experiment" / f"{experiment}.yaml").exists():
            continue
        folder = tempfile.mkdtemp()
        key = "hydra.sweep.dir" if overrides.startswith("-m") else "hydra.run.dir"
        run("train", *overrides.split(), f"{key}={folder}")
        for image, file in images.items():
            if file in MADE_BY:
                run(MADE_BY[file], folder)
            save(Path(folder, file), image)
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
