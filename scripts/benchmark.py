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

from benchmark_jobs import BASELINES, COMPARED_WITH, DATA, INPUTS, jobs


def measure(command: list[str], folder: str) -> tuple[float, float, str]:
    """Runs a command. Returns the seconds, the largest process's peak GB, and the output."""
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
    """Formats the mean, over the repeats, of the first of these metrics that all of them print."""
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
    parser.add_argument(
        "--keras-python", help="a Python with Keras, to include the Keras baselines"
    )
    options = parser.parse_args()
    known = jobs(options.keras_python and os.path.abspath(options.keras_python))  # noqa: PTH100
    if unknown := set(options.jobs) - known.keys():
        parser.error(f"unknown job: {', '.join(unknown)}")

    print("| job | contender | median s | range | times as long | peak GB | test score |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    done: dict[str, dict[str, list]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for job in options.jobs or known:
            for name, make in INPUTS.get(job, {}).items():
                if not Path(folder, name).exists():
                    make(Path(folder, name))
            results = done[job] = defaultdict(list)
            for seed in range(5 if job == "mnist_fast" else options.repeats):
                # The contenders alternate, so that changes in machine load affect them equally.
                for name, command in known[job].items():
                    words = [str(word).replace("{seed}", str(seed)) for word in command]
                    results[name].append(measure(words, folder))
            results.pop("", None)  # An unnamed command only prepares files, and is not reported.
            other, name, times = COMPARED_WITH.get(job, ("", "", 0))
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
