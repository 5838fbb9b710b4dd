"""Several ranks compute what stock DDP does, count each sample once, and end together."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import SUPPORT, TOY, assert_same_training, finish, start

from losslab.runs.folder import Run

pytestmark = pytest.mark.slow
MODULE = "experiment=plain data=none ~model.lr ~model.dropout ~model.plateau trainer.max_epochs=2"
RANKS = "trainer=ddp_cpu trainer.max_epochs=2"
POSITIVES = [n for n in range(43) if n % 3 == 1]
PAIRS = [(p, n) for p in POSITIVES for n in range(43) if n not in POSITIVES]
EXPECTED = {"loss": 21, "synced": 21, "max": 42, "rare": 5, "sum": 903, "synced_sum": 903}
EXPECTED |= {"total": 903, "auroc": sum(p > n for p, n in PAIRS) / len(PAIRS)}


def module(name):
    return f"{MODULE} model._target_=ranked.{name} {RANKS}"


def assert_scores(values, pattern):
    found = {name: values[pattern.format(name)] for name in EXPECTED}
    assert found == pytest.approx(EXPECTED)


@pytest.mark.parametrize("ranks", [2, 3])
def test_each_sample_counts_once_through_our_loaders(train, ranks):
    run = train(f"{module('Numbers')} trainer.devices={ranks}")
    for row in run.history():
        assert (row["train_sum"], row["train_max"]) == (630, 35)
        for loader in range(2):
            assert_scores(row, f"val_{{}}/dataloader_idx_{loader}")
    assert_scores(run.result()["metrics"], "test_{}")
    shards = [Path(f"tested-{rank}").read_text().split() for rank in range(ranks)]
    assert sorted(int(n) for shard in shards for n in shard) == list(range(43))
    assert max(map(len, shards)) < 43 / ranks + 4
    assert all(Path(f"ended-{rank}").exists() for rank in range(ranks))


@pytest.mark.parametrize(
    ("ranks", "strategy"),
    [
        (2, "ddp_spawn"),
        (3, "{_target_:pytorch_lightning.strategies.DDPStrategy,start_method:fork}"),
    ],
)
def test_on_each_rank_a_module_sees_what_it_does_under_stock_ddp(train, ranks, strategy):
    def notes():
        paths = [Path(f"notes-{rank}.json") for rank in range(ranks)]
        return [json.loads(path.rename("read").read_text()) for path in paths]

    subprocess.run([sys.executable, SUPPORT / "ranked.py", str(ranks)], check=True)
    stock = notes()
    line = f"{module('AsInTutorials')} +model.weights={{1:5.0}} trainer.max_epochs=6"
    run = train(f"{line} trainer.devices={ranks} trainer.strategy={strategy}")
    assert notes() == stock
    by_rank = [own[-1] for own, _ in stock]
    last = run.history()[-1]
    for name in ("val_loss", "val_total", "val_batches", "val_own"):
        assert last[name] == pytest.approx(sum(each[name] for each in by_rank) / ranks)


def test_a_regressor_gives_every_rank_the_mean_over_all_samples(train):
    metrics = train(module("MeanOfTargets")).result()["metrics"]
    found = [metrics[f"{stage}/{name}"] for stage in ("val", "test") for name in ("loss", "rare")]
    assert found == pytest.approx([21, 5, 21, 5])
    assert [float(Path(f"saw-{rank}").read_text()) for rank in (0, 1)] == pytest.approx([21, 21])


def test_a_sharded_run_with_batch_norm_resumes_and_scores_as_its_checkpoint_does(cli, train):
    line = f"{MODULE} model._target_=ranked.Sharded trainer=fsdp"
    kill = "+callbacks.kill._target_=programs.Kill +callbacks.kill.before=[8] checkpoint_minutes=0"
    run = train(f"{line} {kill}", status=1)
    cli("resume run")
    assert_same_training(run, train(line, folder="whole"))
    alone, metrics = json.loads(cli("evaluate run").out)["test/loss"], run.result()["metrics"]
    assert metrics["test/loss"] == pytest.approx(alone, rel=1e-5)


def test_a_stream_that_every_rank_reads_whole_is_pointed_out(train):
    assert "same first batch" in train(module("SameStream")).output.err


@pytest.mark.parametrize("how", ["raises", "killed", "while rank 0 is busy"])
def test_a_rank_that_dies_ends_the_job_with_its_error(how):
    line = f"train {TOY} {module('Dies')} '+model.how={how}' hydra.run.dir=run"
    cause = "killed by signal 9" if how == "killed" else "cannot read the image 17.png"
    output = finish(start(line), status=1)
    assert f"error: rank 1: {cause}" in output and "Traceback" not in output
    result = Run("run").result()
    assert (result["status"], result["error"]) == ("failed", f"rank 1: {cause}")
