import json
import shutil
import time
from pathlib import Path

from losslab.runs.folder import Run


def copy_of(run, folder, hours_ago, loss, status="finished"):
    copy, result = Run(shutil.copytree(run.path, folder)), run.result()
    result["provenance"]["started"] = time.time() - 3600 * hours_ago
    copy.save_result(result | {"metrics": {"val/loss": loss}, "status": status})
    return copy


def test_a_run_or_a_sweep_is_one_line_and_the_newest_comes_first(cli, classifier):
    old = copy_of(classifier, "logs/a/old", 72, 0.5, "running")
    copy_of(classifier, "logs/sweeps/s/0", 5, 0.25)
    copy_of(classifier, "logs/sweeps/s/1", 4, 0.75, "pruned")
    Path("logs/sweeps/s/sweep.json").write_text("{}")
    _, sweep, single = (" ".join(line.split()) for line in cli("list").out.splitlines())
    assert sweep.startswith("logs/sweeps/s 4 h 1 pruned, 1 finished val/loss 0.25 ")
    assert single.startswith("logs/a/old 3 d killed val/loss 0.5 ")
    assert len(cli("list latest").out.splitlines()) == 1 + 2
    entries = json.loads(cli("list --json").out)
    assert [entry["score"] for entry in entries] == [0.75, 0.25, 0.5]
    assert entries[2]["bytes"] == sum(p.stat().st_size for p in old.path.rglob("*") if p.is_file())
    assert "latest is logs/sweeps/s/1" in cli("diff latest").err


def test_a_damaged_run_does_not_hide_the_others(cli, classifier):
    assert "there is none" in cli("evaluate latest", status=2).err
    copy_of(classifier, "logs/good", 1, 0.5)
    copy_of(classifier, "logs/bad", 1, 0.5).result_file.write_text("{")
    assert {each["status"] for each in json.loads(cli("list --json").out)} == {
        "damaged",
        "finished",
    }
