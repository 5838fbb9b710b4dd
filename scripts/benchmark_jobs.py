"""The commands that the benchmark times, and the synthetic input files that they need."""

import os
import shlex
import sys
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
BASELINES = ROOT / "scripts" / "baselines"
DATA = Path(os.environ.get("LOSSLAB_DATA", "data")).resolve()
Job = dict[str, list]  # maps each contender to its command; `{seed}` becomes the repeat's index
# Some jobs are compared with another job's baseline: job -> (other job, contender, number of runs).
COMPARED_WITH = {"mnist_fast": ("mnist", "Keras", 1), "fence_study": ("fence", "bare loop", 32)}
COPY_RUN = """import shutil, sys
for count in (20, 200):
    for n in range(count): shutil.copytree(sys.argv[1], f"{sys.argv[1]}-{count}/{n}")"""


def make_images(folder: Path, count: int, size: tuple[int, int]) -> None:
    """Writes random JPEG files that, like photos, have both coarse and fine detail."""
    random = np.random.default_rng(0)
    for split, number in (("train", count), ("val", 128)):
        for index in range(number):
            coarse = Image.fromarray(random.integers(0, 216, (12, 16, 3), dtype=np.uint8))
            pixels = coarse.resize(size) + random.integers(0, 20, (*size[::-1], 3), np.uint8)
            path = folder / split / f"class{index % 10}" / f"{index}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path, quality=90)


def make_table(path: Path, rows: int) -> None:
    x = np.random.default_rng(0).normal(size=(rows, 10))
    table = np.c_[x, np.sin(x[:, 0]) + x[:, 1] * x[:, 2]]
    np.savetxt(path, table, "%.4f", ",", header=",".join("abcdefghijy"), comments="")


SMALL = {"small": partial(make_images, count=10_000, size=(28, 28))}
PHOTOS = {"photos": partial(make_images, count=1280, size=(500, 375))}  # typical of ImageNet
INPUTS = {
    "verbs": SMALL,
    "images": SMALL,
    "pipeline": PHOTOS,
    "finetune": PHOTOS,
    "finetune_tiny": PHOTOS,
    "alexnet": PHOTOS,
}
INPUTS["rows"] = {f"{rows}.csv": partial(make_table, rows=rows) for rows in (20_000, 200_000)}


def losslab_command(line: str) -> list:
    return [sys.executable, "-m", "losslab", *shlex.split(line)]


def script(name: str, *arguments: object) -> list:
    return [sys.executable, BASELINES / f"{name}.py", *arguments]


def mnist_jobs(keras: Job) -> dict[str, Job]:
    def baselines(name: str, batch_size: int, epochs: int) -> Job:
        arguments = [name, DATA, batch_size, epochs]
        stock = {"stock Lightning": script("stock_lightning", *arguments)}
        return {key: command + arguments for key, command in keras.items()} | stock

    def untuned(name: str, batch_size: int, epochs: int) -> Job:
        line = f"train experiment=mnist model._target_=untuned.Untuned +model.name={name}"
        line += f" data.batch_size={batch_size} trainer.max_epochs={epochs}"
        return {"losslab": losslab_command(line)} | baselines(name, batch_size, epochs)

    plain = "train experiment=mnist data=none model._target_=stock_lightning.Model +model.name=mlp"
    plain += f" +model.root={DATA} +model.batch_size=50 trainer.max_epochs=3"
    short = "train experiment=mnist trainer.max_epochs=1"
    files = f"{short} data=image_folder data.root=small data.size=28"
    return {
        "mnist": {"losslab": losslab_command("train experiment=mnist")}
        | baselines("mnist", 32, 10),
        "mnist_fast": {"losslab": losslab_command("train experiment=mnist_fast seed={seed}")},
        "lenet": untuned("lenet", 100, 5),
        "mlp": untuned("mlp", 50, 10),
        "plain": {
            "losslab": losslab_command(plain),
            "stock Lightning": script("stock_lightning", "mlp", DATA, 50, 3),
        },
        "verbs": {
            "train, 1 epoch": losslab_command(f"{short} hydra.run.dir=run{{seed}}"),
            "resume for 1 more": losslab_command("resume run{seed} trainer.max_epochs=2"),
            "check": losslab_command("check experiment=mnist"),
            "evaluate": losslab_command("evaluate run{seed}"),
            "predict 1,000": losslab_command("predict run{seed} small/train/class0"),
            "predict 10,000": losslab_command("predict run{seed} small/train"),
            "export": losslab_command("export run{seed}"),
            "surface": losslab_command("surface run{seed}"),
        },
        "images": {
            "5,000 in memory": losslab_command(f"{short} data.train_size=5000"),
            "50,000 in memory": losslab_command(f"{short} data.train_size=50000"),
            "1,000 files": losslab_command(f"{files} data.train_size=1000"),
            "10,000 files": losslab_command(f"{files} data.train_size=10000"),
        },
    }


def linear_jobs(keras: Job) -> dict[str, Job]:
    line = "train experiment=linear trainer.max_epochs="
    growth = {
        "200 validations": losslab_command(f"{line}200 hydra.run.dir=line{{seed}}"),
        "2,000 validations": losslab_command(f"{line}2000"),
        "": [sys.executable, "-c", COPY_RUN, "line{seed}"],
        "report 1 run": losslab_command("report line{seed}"),
        "report 20 runs": losslab_command("report line{seed}-20"),
        "report 200 runs": losslab_command("report line{seed}-200"),
        "sweep of 3": losslab_command(f"{line}5 seed=range(3) -m"),
        "sweep of 30": losslab_command(f"{line}5 seed=range(30) -m"),
        "search of 3": losslab_command(f"{line}5 search=optuna hydra.sweeper.n_trials=3"),
        "search of 30": losslab_command(f"{line}5 search=optuna hydra.sweeper.n_trials=30"),
    }
    return {"runs": growth}


def fence_jobs(keras: Job) -> dict[str, Job]:
    fence = {
        "losslab": losslab_command("train experiment=fence"),
        "stock Lightning": script("stock_lightning", "fence"),
        "bare loop": script("bare_loop"),
    }
    return {
        "fence": fence,
        "fence_study": {"losslab": losslab_command("train experiment=fence_study")},
    }


def text_jobs(keras: Job) -> dict[str, Job]:
    file = DATA / "shakespeare.txt"
    text = {
        "losslab": losslab_command(f"train experiment=text data.file={file}"),
        "nanoGPT's recipe": script("char_loop", file),
    }
    return {"text": text}


def alexnet_jobs(keras: Job) -> dict[str, Job]:
    others = {name: [*command, "alexnet", "photos", 128, 2] for name, command in keras.items()}
    line = "train experiment=alexnet data.root=photos trainer.max_epochs=2"
    return {"alexnet": {"losslab": losslab_command(line)} | others}


def finetune_job(network: str, size: int) -> Job:
    line = f"train experiment=finetune data.root=photos data.size={size} augment=standard"
    return {
        "losslab": losslab_command(f"{line} model.name={network} model.pretrained=false"),
        "tutorial": script("stock_finetune", "photos", network, size, 32, 10),
    }


def jobs(keras_python: str | None) -> dict[str, Job]:
    keras = {"Keras": [keras_python, BASELINES / "stock_keras.py"]} if keras_python else {}
    table = "train experiment=table data.target=y data.file="
    found = {
        "pipeline": {name: script("pipelines", name, "photos") for name in ("losslab", "tutorial")},
        "finetune": finetune_job("resnet10t", 64),
        "finetune_tiny": finetune_job("test_resnet", 160),
        "rows": {
            "20,000": losslab_command(f"{table}20000.csv"),
            "200,000": losslab_command(f"{table}200000.csv"),
        },
        "start-up": {
            "--help": losslab_command("train --help"),
            "--cfg job": losslab_command("train --cfg job"),
            "an unknown key": losslab_command("train unknown=1"),
        },
    }
    for example in (mnist_jobs, linear_jobs, fence_jobs, text_jobs, alexnet_jobs):
        name = example.__name__.removesuffix("_jobs")
        if (ROOT / "conf" / "experiment" / f"{name}.yaml").exists():  # a fork may have deleted it
            found |= example(keras)
    return found
