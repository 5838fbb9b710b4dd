"""Several processes give one process's scores, under any strategy, and end together."""

import json
from pathlib import Path

import pytest
from helpers import TOY, assert_same_training, finish, start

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
def test_each_sample_counts_once_through_any_loader(train, ranks):
    run = train(f"{module('Numbers')} trainer.devices={ranks}")
    for row in run.history():
        assert (row["train_sum"], row["train_max"]) == (630, 35)
        for loader in range(6):
            assert_scores(row, f"val_{{}}/dataloader_idx_{loader}")
    assert_scores(run.result()["metrics"], "test_{}")
    shares = [Path(f"tested-{rank}").read_text().split() for rank in range(ranks)]
    assert sorted(int(n) for share in shares for n in share) == list(range(43))
    assert max(map(len, shares)) < 43 / ranks + 4
    assert all(Path(f"ended-{rank}").exists() for rank in range(ranks))


def test_a_step_may_talk_to_other_ranks_under_a_strategy_of_any_name(train):
    run = train(f"{module('Talks')} trainer.strategy=ddp_spawn")
    assert_scores(run.history()[-1], "val_{}")
    assert run.history()[-1]["val_loose"] == 903
    assert_scores(run.result()["metrics"], "test_{}")


def test_a_module_that_keeps_its_outputs_sees_them_all(train):
    strategy = "{_target_:pytorch_lightning.strategies.DDPStrategy,find_unused_parameters:true}"
    row = train(f"{module('Keeps')} trainer.strategy={strategy}").history()[-1]
    assert_scores(row, "val_{}")
    own = [row[f"val_{name}"] for name in ("median", "fifth", "count", "gathered", "computed")]
    assert own == pytest.approx([21, 5, 43, 903, 903])
    assert [row[f"val_{name}"] for name in ("late", "fresh", "logged")] == [903] * 3


def test_a_sharded_run_with_batch_norm_resumes_and_scores_as_its_checkpoint_does(cli, train):
    line = f"{MODULE} model._target_=ranked.Sharded trainer=fsdp"
    kill = "+callbacks.kill._target_=programs.Kill +callbacks.kill.before=[8] checkpoint_minutes=0"
    run = train(f"{line} {kill}", status=1)
    cli("resume run")
    assert_same_training(run, train(line, folder="whole"))
    alone, metrics = json.loads(cli("evaluate run").out)["test/loss"], run.result()["metrics"]
    assert [metrics["val/loss"], metrics["test/loss"]] == pytest.approx([alone] * 2, rel=1e-5)


def test_a_stream_that_every_rank_reads_whole_is_pointed_out(train):
    assert "same first batch" in train(module("SameStream")).output.err


@pytest.mark.parametrize("how", ["raises", "killed", "while rank 0 is busy"])
def test_a_rank_that_dies_ends_the_job_with_its_error(how):
    line = f"train {TOY} {module('Dies')} '+model.how={how}' hydra.run.dir=run"
    cause = "killed by signal 9" if how == "killed" else "cannot read the picture 17.png"
    output = finish(start(line), status=1)
    assert f"error: rank 1: {cause}" in output and "Traceback" not in output
    result = Run("run").result()
    assert (result["status"], result["error"]) == ("failed", f"rank 1: {cause}")
