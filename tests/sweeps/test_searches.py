"""Searches that meet faults, repeat their trials over folds, or try every point of a grid."""

import json
import shutil
from pathlib import Path
from statistics import fmean

import pytest
from helpers import TOY, column

from losslab.runs.folder import Run
from losslab.sweeps.folder import Sweep

pytest.importorskip("optuna")

SEARCH = f"train {TOY} search=optuna hydra.sweep.dir=s trainer.max_epochs=1 logger=none"
TABLE = "experiment=table data.file=t.csv data.target=y"


def jobs():
    return [Run(f"s/{number}") for number in range(len(list(Path("s").glob("*/result.json"))))]


def trials():
    from losslab.sweeps.search.study import open_study

    return open_study(Sweep("s")).trials


def states():
    return [trial.state.name for trial in trials()]


def have_test_scores():
    return [any(name.startswith("test") for name in run.result()["metrics"]) for run in jobs()]


def write_table(name, rows=90):
    Path(name).write_text("x,y\n" + "".join(f"{n / 7},{2 * n / 7 + n % 3}\n" for n in range(rows)))


@pytest.fixture
def errors(monkeypatch):
    """Each fit takes the first entry of this list, and raises it unless it is None."""
    from losslab.training import fit

    planned, real = [], fit.fit

    def failing(*arguments):
        if planned and (error := planned.pop(0)):
            raise error
        return real(*arguments)

    monkeypatch.setattr(fit, "fit", failing)
    return planned


def test_a_full_disk_costs_no_trial_and_only_the_winner_is_tested(cli, errors):
    errors += [None, OSError(28, "No space left on device")]
    assert "lost no trial" in cli(f"{SEARCH} hydra.sweeper.n_trials=3", status=1).err
    assert states() == ["COMPLETE", "RUNNING"] and have_test_scores() == [False, False]
    with Path("s/study.log").open("a") as journal:
        journal.write('{"op_code":5,"wor')
    cli("resume s")
    scores = [column(run, "val/loss")[0] for run in jobs()]
    assert [trial.value for trial in trials()] == pytest.approx(scores) and len(scores) == 3
    assert have_test_scores() == [score == min(scores) for score in scores]
    assert [len(run.history()) for run in jobs()] == [1, 1, 1]


@pytest.mark.parametrize("fault", ["monitor.metric=val/typo_loss", "trainer.limit_val_batches=0"])
def test_a_missing_metric_stops_the_first_trial(cli, fault):
    assert "monitor.metric=" in cli(f"{SEARCH} {fault}", status=2).err
    assert states() == ["RUNNING"]


def test_other_failures_count_only_once_a_trial_has_worked(cli, errors):
    errors += [MemoryError(), *[KeyError("bug")] * 3]
    assert "3 trials failed in a row" in cli(f"{SEARCH} hydra.sweeper.n_trials=5", status=1).err
    assert states() == ["COMPLETE", "RUNNING", "RUNNING", "RUNNING"]
    errors += [KeyError("bug")] * 3
    cli("resume s", status=1)
    assert [trial.value == float("inf") for trial in trials()] == [True] * 4 + [False]


def test_a_trial_scores_the_mean_of_its_folds(cli):
    write_table("t.csv")
    out = cli(f"{SEARCH} {TABLE} data.folds=2 hydra.sweeper.n_trials=2").out
    assert [run.config()["data"]["fold"] for run in jobs()] == [0, 1, 0, 1]
    losses = [column(run, "val/loss")[0] for run in jobs()]
    means = [fmean(losses[:2]), fmean(losses[2:])]
    assert [trial.value for trial in trials()] == pytest.approx(means)
    assert have_test_scores() == [mean == min(means) for mean in means for _ in range(2)]
    assert out.endswith("data.fold=0,1 -m\n")


@pytest.mark.parametrize("sampler", ["GridSampler", "BruteForceSampler"])
def test_each_point_runs_once_across_a_resume(cli, sampler):
    line = f"{SEARCH} hydra.sweeper.sampler._target_=optuna.samplers.{sampler} model.width=2,4"
    assert "not an interval" in cli(line, status=2).err
    cli(f"{line} 'optimizer.lr=range(0.1,0.2,0.1)' hydra.sweeper.n_trials=2 test=false")
    cli("resume s hydra.sweeper.n_trials=9 hydra.sweeper.n_jobs=3")
    points = [(run.config()["model"]["width"], run.config()["optimizer"]["lr"]) for run in jobs()]
    assert sorted(points) == [(2, 0.1), (2, 0.2), (4, 0.1), (4, 0.2)]
    assert not any(have_test_scores())


def test_a_study_from_before_repeats_goes_on_as_it_began(cli):
    from losslab.sweeps.search.study import open_study

    cli(f"{SEARCH} seed=0,1 hydra.sweeper.n_trials=0", status=2)
    plan = json.loads(Path("s/sweep.json").read_text())
    del plan["moved_data"]
    Path("s/sweep.json").write_text(json.dumps(plan))
    open_study(Sweep("s")).ask().suggest_categorical("seed", ["0", "1"])
    assert "flatters" in cli("resume s hydra.sweeper.n_trials=2").err
    assert states() == ["COMPLETE"] * 2 and have_test_scores() == [True, True]


def test_a_search_follows_data_that_has_moved(cli, errors):
    write_table("t.csv")
    write_table("other.csv", rows=80)
    errors += [None, OSError("the data has gone")]
    cli(f"{SEARCH} {TABLE} hydra.sweeper.n_trials=3", status=1)
    shutil.move("t.csv", "moved.csv")
    cli("resume s data.file=other.csv", status=2)
    assert "not a setting" in cli("resume s data.root=.", status=2).err
    assert {Path(run.config()["data"]["file"]).name for run in jobs()} == {"t.csv"}
    cli("resume s data.file=moved.csv hydra.sweeper.n_trials=2")
    cli("resume s hydra.sweeper.n_trials=3")
    assert [Path(run.config()["data"]["file"]).name for run in jobs()] == ["moved.csv"] * 3
