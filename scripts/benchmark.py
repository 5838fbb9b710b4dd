"""Times losslab and its baselines in turn, as whole processes, and prints a Markdown table."""

import argparse
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
BASELINES = ROOT / "scripts" / "baselines"
DATA = Path(os.environ.get("LOSSLAB_DATA", "data")).resolve()
# Job -> the folder of pictures that it needs, how many are for training, and their size.
PICTURES = dict.fromkeys(["verbs", "images"], ("small", 10_000, (28, 28)))
PICTURES["pipeline"] = ("photos", 2560, (500, 375))
PICTURES["alexnet"] = ("pictures", 1280, (500, 375))  # typical of ImageNet
# Job -> the job and contender that it is held against, and how many such runs it replaces.
REPLACES = {"mnist_fast": ("mnist", "Keras", 1), "fence_study": ("fence", "bare loop", 32)}
COPY_200_TIMES = """import shutil, sys
for n in range(200): shutil.copytree(sys.argv[1], f"{sys.argv[1]}-copies/{n}")"""


def jobs(keras_python: str | None) -> dict[str, dict[str, list]]:
    """Job -> contender -> command. `{seed}` is the repeat's number."""

    def ours(line: str) -> list:
        return [sys.executable, "-m", "losslab", *shlex.split(line)]

    def baselines(*arguments: object, names: tuple = ("Keras", "stock Lightning", "bare loop")):
        scripts = {
            "Keras": [keras_python, BASELINES / "stock_keras.py"],
            "stock Lightning": [sys.executable, BASELINES / "stock_lightning.py"],
            "bare loop": [sys.executable, BASELINES / "bare_loop.py"],
        }
        return {name: [*scripts[name], *arguments] for name in names if scripts[name][0]}

    def untuned(name: str, batch_size: int, epochs: int) -> dict[str, list]:
        line = f"train experiment=mnist model._target_=untuned.Untuned +model.name={name}"
        line += f" data.batch_size={batch_size} trainer.max_epochs={epochs}"
        return {"losslab": ours(line)} | baselines(name, DATA, batch_size, epochs)

    alexnet = "data.root=pictures trainer.max_epochs=2"
    short = "train experiment=mnist trainer.max_epochs=1"
    files = f"{short} data=image_folder data.root=small data.size=28"
    examples = {
        "mnist": {
            "mnist": {"losslab": ours("train experiment=mnist")} | baselines("mnist", DATA, 32, 10),
            "mnist_fast": {"losslab": ours("train experiment=mnist_fast seed={seed}")},
            "lenet": untuned("lenet", 100, 5),
            "mlp": untuned("mlp", 50, 10),
            "verbs": {
                "train, 1 epoch": ours(f"{short} hydra.run.dir=run{{seed}}"),
                "resume for 1 more": ours("resume run{seed} trainer.max_epochs=2"),
                "evaluate": ours("evaluate run{seed}"),
                "predict 1,000": ours("predict run{seed} small/train/class0"),
                "predict 10,000": ours("predict run{seed} small/train"),
                "export": ours("export run{seed}"),
                "surface": ours("surface run{seed}"),
            },
            "images": {
                "5,000 in memory": ours(f"{short} data.train_size=5000"),
                "50,000 in memory": ours(f"{short} data.train_size=50000"),
                "1,000 files": ours(f"{files} data.train_size=1000"),
                "10,000 files": ours(f"{files} data.train_size=10000"),
                "sweep of 2": ours(f"{short} debug=one_batch seed=range(2) -m"),
                "sweep of 6": ours(f"{short} debug=one_batch seed=range(6) -m"),
            },
        },
        "linear": {
            "epochs": {
                "200": ours(
                    "train experiment=linear trainer.max_epochs=200 hydra.run.dir=line{seed}"
                ),
                "2,000": ours("train experiment=linear trainer.max_epochs=2000"),
                "report 1 run": ours("report line{seed}"),
                "": [sys.executable, "-c", COPY_200_TIMES, "line{seed}"],
                "report 200 runs": ours("report line{seed}-copies"),
            },
        },
        "fence": {
            "fence": {"losslab": ours("train experiment=fence")}
            | baselines("fence", names=("stock Lightning", "bare loop")),
            "fence_study": {"losslab": ours("train experiment=fence_study")},
        },
        "text": {
            "text": {"losslab": ours(f"train experiment=text data.file={DATA}/shakespeare.txt")}
        },
        "alexnet": {
            "alexnet": {"losslab": ours(f"train experiment=alexnet {alexnet}")}
            | baselines("alexnet", "pictures", 128, 2, names=("Keras",)),
        },
    }
    pipeline = [sys.executable, BASELINES / "pipelines.py"]
    found = {
        "pipeline": {name: [*pipeline, name, "photos"] for name in ("losslab", "tutorial")},
        "start-up": {
            "--help": ours("train --help"),
            "--cfg job": ours("train --cfg job"),
            "an unknown key": ours("train unknown=1"),
        },
    }
    for name, example in examples.items():
        if (ROOT / "conf" / "experiment" / f"{name}.yaml").exists():
            found |= example
    return found


def make_pictures(folder: Path, count: int, size: tuple[int, int]) -> None:
    """JPEG files with detail at two scales."""
    random = np.random.default_rng(0)
    for split, number in (("train", count), ("val", 128)):
        for index in range(number):
            coarse = Image.fromarray(random.integers(0, 216, (12, 16, 3), dtype=np.uint8))
            pixels = coarse.resize(size) + random.integers(0, 20, (*size[::-1], 3), np.uint8)
            path = folder / split / f"class{index % 10}" / f"{index}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path, quality=90)


def measure(command: list[str], folder: str) -> tuple[float, float, str]:
    """Seconds, the largest process's peak memory in GB, and the output."""
    paths = os.pathsep.join(filter(None, [str(BASELINES), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"LOSSLAB_DATA": str(DATA), "PYTHONPATH": paths}
    if "alexnet" in command:  # TensorFlow's oneDNN falls back to a kernel that is 20 times slower
        environment["TF_ENABLE_ONEDNN_OPTS"] = "0"
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        text = output.read()
    if os.waitstatus_to_exitcode(status) != (2 if "unknown=1" in command else 0):
        sys.exit(f"{shlex.join(command)} failed:\n{text[-2000:]}")
    return seconds, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024), text


def score(outputs: list[str]) -> str:
    for name, form in (
        ("test/acc", "{:.2%}"),
        ("test/loss", "loss {:.2f}"),
        ("val/loss", "validation loss {:.3f}"),
        ("images/s", "{:.0f} images/s"),
    ):
        found = [re.findall(rf"{name} ([\d.e-]+)", text) for text in outputs]
        if all(found):
            return form.format(statistics.mean(float(each[-1]) for each in found))
    return ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"default: {', '.join(jobs(None))}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keras-python", help="a Python that has Keras; without it, no Keras")
    options = parser.parse_args()
    known = jobs(options.keras_python and os.path.abspath(options.keras_python))  # noqa: PTH100
    if unknown := set(options.jobs) - known.keys():
        parser.error(f"unknown job: {', '.join(unknown)}")

    print("| job | contender | median s | range | times as long | peak GB | test score |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    done: dict[str, dict[str, list]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for job in options.jobs or known:
            if job in PICTURES:
                make_pictures(Path(folder, PICTURES[job][0]), *PICTURES[job][1:])
            results = done[job] = defaultdict(list)
            for seed in range(5 if job == "mnist_fast" else options.repeats):
                for name, command in known[job].items():  # in turn, so that drift hits all alike
                    words = [str(word).replace("{seed}", str(seed)) for word in command]
                    results[name].append(measure(words, folder))
            results.pop("", None)  # a step that only prepares the next
            other, name, times = REPLACES.get(job, ("", "", 0))
            for seconds, *rest in done.get(other, {}).get(name, []):
                results[f"{name} on {other}, x {times}"].append((seconds * times, *rest))
            ours = results.get("losslab")
            for name, measured in results.items():
                seconds, peaks, outputs = zip(*measured, strict=True)
                median = statistics.median(seconds)
                ratio = f"{median / statistics.median(r[0] for r in ours):.2f}" if ours else ""
                cells = [job, name, f"{median:.1f}", f"{min(seconds):.1f} to {max(seconds):.1f}"]
                cells += [ratio, f"{max(peaks):.2f}", score(list(outputs))]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
