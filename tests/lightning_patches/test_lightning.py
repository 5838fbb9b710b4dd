"""Each program trains as under a stock Trainer, and resumes to the same bits from any batch."""

import copy
import json
from collections import defaultdict
from functools import partial
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
import yaml
from helpers import QUIET, SUPPORT, assert_same_training, column, finish, scalars, start, weights
from hydra.utils import instantiate
from programs import LOADERS
from pytorch_lightning.loggers.logger import DummyLogger
from toy import table

from losslab.data.batches import Samples, batches
from losslab.runs.folder import Run


def stock(name, **options):
    return {"_target_": f"pytorch_lightning.callbacks.{name}"} | options


def program(model="Module", data="shuffled", callback=None, more=None, **trainer):
    return {
        "model": {"_target_": f"programs.{model}"} | (more or {}),
        "data": {"_target_": "programs.Data", "kind": data},
        "callbacks": {"own": callback},
        "trainer": {"accelerator": "cpu", "max_epochs": 3} | trainer,
    }


BY_STEP = {"val_check_interval": 4, "check_val_every_n_epoch": None}
ENDLESS = {"max_steps": 16, "max_epochs": -1, "val_check_interval": 4}
SWA = stock("StochasticWeightAveraging", swa_lrs=0.05, swa_epoch_start=2)
COMPOSED = {
    "net": {"_target_": "torch.nn.Linear", "in_features": 2, "out_features": 1},
    "optimizer": {"_target_": "torch.optim.SGD", "_partial_": True, "lr": 0.1},
}
MODULES = "Underscores BareLoss Reductions MetricObjects Configured BuiltInSetup Lazy Masked Skips Schedulers EpochHooks Gan"
PROGRAMS = {name: program(data=name) for name in LOADERS} | {
    name: program(name) for name in MODULES.split()
}
PROGRAMS |= {
    "endless": program(data="endless", **ENDLESS),
    "by step": program("Schedulers", "augmented", **BY_STEP),
    "a fraction of the epoch": program("EpochHooks", val_check_interval=0.5),
    "accumulation": program(val_check_interval=3, accumulate_grad_batches=4, gradient_clip_val=0.1),
    "limited": program(data="stream", limit_train_batches=3, max_epochs=6),
    "reloaded": program(data="workers", reload_dataloaders_every_n_epochs=1),
    "reloaded by epoch": program(data="by_epoch", reload_dataloaders_every_n_epochs=2),
    "bf16": program(precision="bf16-mixed"),
    "composed": program("Composed", more=COMPOSED),
    "fine-tuning": program(
        "Normed", callback=stock("BackboneFinetuning", unfreeze_backbone_at_epoch=1)
    ),
    "EMA": program(callback=stock("EMAWeightAveraging", decay=0.8), **BY_STEP),
    "SWA": program(callback=SWA),
    "SWA with batch norm": program("Normed", callback=SWA),
    "accumulation by epoch": program(
        callback=stock("GradientAccumulationScheduler", scheduling={1: 2})
    ),
    "learning-rate finder": program(
        callback=stock("LearningRateFinder", num_training_steps=25, min_lr=1e-3)
    ),
    "learning-rate monitor": program("Schedulers", callback=stock("LearningRateMonitor")),
    "progress bar": program(callback=stock("TQDMProgressBar")),
    "early stopping": program(
        callback=stock("EarlyStopping", monitor="val/loss", min_delta=9.0, patience=2), **BY_STEP
    ),
}


def line(config, folder):
    """Writes the program as an experiment, and gives the command that trains it."""
    head = "# @package _global_\ndefaults:\n- override /data: mine\n- override /model: mine\n- _self_\n"
    for group in ("data", "model", "experiment"):
        Path("conf", group).mkdir(parents=True, exist_ok=True)
        text = head + yaml.safe_dump(config) if group == "experiment" else "{}"
        Path("conf", group, "mine.yaml").write_text(text)
    return f"train --config-dir conf experiment=mine hydra.run.dir={folder}"


def trained(cli, config, overrides="", folder="run", status=0):
    run = Run(folder)
    run.output = cli(f"{line(config, folder)} ~callbacks.chart {overrides}", status)
    return run


@pytest.fixture(autouse=True)
def no_chart(monkeypatch):
    """It would take most of these tests' time."""
    monkeypatch.setattr("losslab.callbacks.LossChart.draw", lambda *_: None)


class Recorder(DummyLogger):
    def __init__(self):
        super().__init__()
        self.values = defaultdict(list)

    def log_metrics(self, metrics, step=None):
        for name, value in metrics.items():
            self.values[name].append(value)


def under_stock_lightning(config):
    built = {}
    for part in ("data", "model"):
        pl.seed_everything(0)
        built[part] = instantiate(config[part])
    callbacks = [
        each for each in [instantiate(config["callbacks"]["own"], _convert_="all")] if each
    ]
    bar = {"enable_progress_bar": any("Bar" in type(each).__name__ for each in callbacks)}
    settings = QUIET | config["trainer"] | bar | {"logger": Recorder(), "callbacks": callbacks}
    trainer = pl.Trainer(**settings)
    pl.seed_everything(0)
    trainer.fit(built["model"], built["data"])
    return built["model"], trainer.logger.values


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_trains_as_under_a_stock_trainer(cli, name):
    model, logged = under_stock_lightning(PROGRAMS[name])
    run = trained(cli, PROGRAMS[name])
    saved = weights(run, "best" if "SWA" in name else "last")
    torch.testing.assert_close(saved, model.state_dict(), rtol=0, atol=0)
    once_an_epoch = "val_check_interval" not in PROGRAMS[name]["trainer"]
    compared = 0
    for key, values in logged.items():
        key = key.removesuffix("_epoch") if f"{key}_step" not in logged else key
        is_comparable = key.startswith("val") or once_an_epoch
        if (
            is_comparable
            and key != "epoch"
            and not key.endswith("_step")
            and not key.startswith("lr-")
        ):
            assert [v for v in column(run, key) if v is not None] == pytest.approx(
                values, rel=1e-5
            ), key
            compared += 1
    assert compared
    if name != "Gan":
        assert all(column(run, "train/loss")) and any(column(run, "val/loss"))
        torch.load(run.best, weights_only=True)
    if name != "Gan" and "bf16" not in name:
        model.load_state_dict(weights(run, "best"))
        expected = model.eval().loss(table(7, 3)).item()
        assert run.result()["metrics"]["test/loss"] == pytest.approx(expected, rel=1e-5)


def killed(cli, config, before, overrides):
    config = copy.deepcopy(config)
    config["callbacks"]["kill"] = {"_target_": "programs.Kill", "before": before}
    run = trained(cli, config, overrides, "killed", status=1)
    for _ in before[1:]:
        assert "the kill" in cli("resume killed", status=1).err
    cli("resume killed")
    return run


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name != "learning-rate finder"])
def test_a_program_resumes_to_the_same_bits(cli, name):
    """After an epoch's first batch, before its last, at its end, and in a later epoch."""
    before = [1, 5, 6, 9] if name == "early stopping" else [1, 5, 6, 9, 12, 15]
    run = killed(cli, PROGRAMS[name], before, "checkpoint_minutes=0 trainer.log_every_n_steps=2")
    assert_same_training(run, trained(cli, PROGRAMS[name], "trainer.log_every_n_steps=2"))


@pytest.mark.parametrize(
    "scheduler", ["warmup_cosine", "plateau scheduler.min_delta=9 scheduler.patience=1"]
)
def test_without_a_timed_save_a_run_resumes_from_its_last_validation(cli, scheduler):
    config, overrides = program(data="endless", **ENDLESS), f"scheduler={scheduler}"
    run = killed(cli, config, [10], overrides)
    assert_same_training(run, trained(cli, config, overrides))
    assert len(set(column(run, "lr"))) >= 3


def test_the_learning_rate_finder_does_not_run_again_on_resume(cli):
    run = killed(cli, PROGRAMS["learning-rate finder"], [9], "")
    assert_same_training(run, trained(cli, PROGRAMS["learning-rate finder"]))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["accumulation", "endless", "stateful"])
def test_two_ranks_resume_inside_an_epoch(cli, name):
    config = copy.deepcopy(PROGRAMS[name])
    config["trainer"] |= {"devices": 2, "strategy": "ddp"}
    run = killed(cli, config, [2, 4], "checkpoint_minutes=0")
    assert_same_training(run, trained(cli, config))


@pytest.mark.parametrize("workers", [0, 1])
def test_our_loader_skips_without_loading(cli, monkeypatch, workers):
    def note(x):
        with Path("loaded").open("a") as file:
            file.write(".")
        return x

    monkeypatch.setitem(
        LOADERS, "ours", lambda: batches(Samples(*table(200, 0), note), 4, True, workers)
    )
    killed(cli, program(data="ours", max_epochs=1, val_check_interval=40), [40], "")
    assert len(Path("loaded").read_text()) <= 41 + 10 + 4 * workers  # a worker reads two ahead


def test_a_row_is_a_validation_with_the_train_means_since_the_last(cli):
    run = trained(cli, program("Reductions", val_check_interval=4), "trainer.log_every_n_steps=1")
    assert [(row["epoch"], row["step"]) for row in run.history()] == [(0, 4), (1, 10), (2, 16)]
    # Batches 0 to 3, and then 4, 5 and 0 to 3, each weighted by 1 + its square
    assert column(run, "weighted") == pytest.approx([42 / 18, 240 / 61, 240 / 61])
    assert column(run, "sometimes") == [1.5] * 3
    found = scalars(run)
    assert [step for step, _ in found["val/loss"]] == [4, 10, 16]
    assert found["sometimes_step"][:3] == [(1, 0), (4, 3), (7, 0)]
    assert f"best step {run.result()['best_step']}" in run.output.out
    assert "Only 3 validations so far" in json.loads(cli("report run --json").out)[0]["note"]


def test_the_interval_may_be_a_duration(cli):
    run = trained(cli, program(val_check_interval={"microseconds": 1}, max_epochs=1))
    assert column(run, "step") == [1, 2, 3, 4, 5, 6]


def test_a_stream_shorter_than_its_length_is_validated(cli):
    assert all(column(trained(cli, PROGRAMS["overstated"]), "val/loss"))


def test_max_steps_can_be_raised_inside_an_epoch(cli):
    run = trained(cli, program("Schedulers", max_steps=8))
    cli("resume run trainer.max_steps=18")
    whole = trained(cli, program("Schedulers", max_steps=18), folder="whole")
    torch.testing.assert_close(weights(run), weights(whole), rtol=0, atol=0)
    assert column(run, "step") == [6, 8, 12, 18]


def test_a_run_cut_by_max_time_is_resumable(cli):
    run = trained(cli, program("Schedulers", max_time={"microseconds": 1}))
    assert run.result()["status"] == "interrupted" and "resume" in run.output.err
    cli("resume run")
    assert run.result()["status"] == "interrupted"
    cli("resume run trainer.max_time=null")
    assert_same_training(run, trained(cli, program("Schedulers"), folder="whole"))


@pytest.mark.parametrize("rule", [{"stopping_threshold": 99.0}, {"divergence_threshold": 0.0}])
@pytest.mark.parametrize("interval", [None, 2])
def test_any_rule_of_early_stopping_ends_a_run_for_good(cli, rule, interval):
    stopper = stock("EarlyStopping", monitor="val/loss", **rule)
    run = trained(cli, program("Underscores", callback=stopper, val_check_interval=interval))
    cli("resume run")
    assert column(run, "step") == [interval or 6] and run.result()["status"] == "finished"
    assert "early stopping" in cli("resume run trainer.max_epochs=9", status=2).err


def kept(run):
    return sorted(path.stem for path in run.path.rglob("epoch=*.ckpt"))


def test_a_model_checkpoint_keeps_its_own_best_across_a_move_and_a_resume(cli):
    keeper = stock(
        "ModelCheckpoint", monitor="val/loss", save_top_k=2, save_last=True, filename="{epoch}"
    )
    trained(cli, program(callback=keeper), "monitor.mode=max").path.rename("moved")
    cli("resume moved trainer.max_epochs=6")
    run = Run("moved")
    best = sorted(run.history(), key=lambda row: row["val/loss"])[:2]
    assert kept(run) == sorted(f"epoch={row['epoch']}" for row in best)
    assert torch.load(run.best)["epoch"] == run.result()["best_epoch"]


def test_a_model_checkpoint_by_steps_gets_no_monitor(cli):
    keeper = stock("ModelCheckpoint", every_n_train_steps=7)
    assert kept(trained(cli, program(callback=keeper))) == ["epoch=2-step=14"]


@pytest.mark.parametrize(
    "plugin", ["programs.Wrapping", "pytorch_lightning.plugins.io.AsyncCheckpointIO"]
)
def test_a_checkpoint_plugin_writes_and_reads_the_runs_checkpoints(cli, plugin):
    run = killed(cli, program(plugins=[{"_target_": plugin}]), [8], "")
    assert ("wrapped" in torch.load(run.last)) == ("Wrapping" in plugin)
    expected = trained(cli, program()).result()["metrics"]["test/loss"]
    assert json.loads(cli("evaluate killed").out)["test/loss"] == expected


def test_a_resume_deletes_no_event_file(cli):
    config = program(callback={"_target_": "programs.Kill", "before": [2]})
    run = trained(cli, config, status=1)
    before = run.event_files()
    cli("resume run")
    assert set(before) < set(run.event_files())


@pytest.mark.parametrize("model", ["Configured", "BuiltInSetup", "Lazy"])
def test_layers_that_are_made_late_get_the_runs_weights(cli, model):
    run = trained(cli, program(model))
    loss = run.result()["metrics"]["test/loss"]
    assert json.loads(cli("evaluate run").out)["test/loss"] == loss
    other = trained(cli, program(model, more={"lr": 0.0}), "init_from=run", "other")
    assert other.result()["metrics"]["test/loss"] == loss


def test_data_may_learn_its_classes_in_setup(cli):
    config = program("LazyClassifier") | {"data": {"_target_": "programs.LateClasses"}}
    run = trained(cli, config)
    assert column(run, "val/loss") == column(run, "val/loss/dataloader_idx_0")
    cli("resume run trainer.max_epochs=4")
    assert "22 samples" in cli("evaluate run").err
    Path("in.csv").write_text("a,b\n1,0\n")
    assert cli("predict run in.csv").out.splitlines()[1].split(",")[2] in ("low", "high")


@pytest.mark.slow
def test_code_written_for_the_lightning_package_trains_the_same(cli, monkeypatch):
    source = (SUPPORT / "programs.py").read_text()
    source = source.replace("import pytorch_lightning as pl", "import lightning as pl")
    Path("unified.py").write_text(
        source.replace("from pytorch_lightning", "from lightning.pytorch")
    )
    text = json.dumps(PROGRAMS["EMA"]).replace("programs.", "unified.")
    finish(
        start(line(json.loads(text.replace("pytorch_lightning", "lightning.pytorch")), "unified"))
    )
    assert Run("unified").history() == trained(cli, PROGRAMS["EMA"]).history()


@pytest.mark.parametrize("interval", [None, 2])
def test_a_module_reads_back_the_values_that_it_logged(cli, interval):
    config = program("StopsOnTrainLoss", max_epochs=20, val_check_interval=interval)
    model, _ = under_stock_lightning(config)
    run = trained(cli, config)
    assert run.history()[-1]["step"] == model.global_step < 120
    torch.testing.assert_close(weights(run), model.state_dict(), rtol=0, atol=0)


def test_no_logged_name_is_lost(cli):
    run = trained(cli, program("ClashingNames"))
    expected = {"train/score": 1, "logged/epoch": 7, "logged/lr": 2, "per_epoch": 3, "per": 4}
    assert run.result()["metrics"].items() >= (expected | {"score": 5, "test/score": 6}).items()
    assert column(run, "lr") == [0.02] * 3 and column(run, "epoch") == [0, 1, 2]


def test_a_training_torchmetric_covers_the_rows_batches_also_across_epochs_and_kills(cli):
    config = program("TrainingMetrics", max_steps=16, **BY_STEP)
    run = trained(cli, config)
    assert column(run, "total") == [sum(range(start, start + 4)) for start in (0, 4, 8, 12)]
    # Each row has one true and one false positive, and three of its four pairs are in order.
    assert column(run, "f1") == pytest.approx([2 / 3] * 4)
    assert column(run, "auroc") == [0.75] * 4 and column(run, "peak") == [3, 7, 11, 15]
    assert_same_training(killed(cli, config, [1, 5, 6, 7, 12], "checkpoint_minutes=0"), run)


def test_a_data_modules_own_attributes_are_not_taken_for_ours(cli):
    run = trained(cli, program() | {"data": {"_target_": "programs.OwnAttributes"}})
    assert run.data_info().to_json() == {} and "test/loss" in run.result()["metrics"]


def test_denormals_are_flushed_only_where_the_config_says_so(cli, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    config = program("Denormals", max_epochs=1)
    overrides = {"first": "", "flushed": "flush_denormals=true", "afterwards": ""}
    runs = [trained(cli, config, each, folder) for folder, each in overrides.items()]
    assert [column(run, "val/loss") for run in runs] == [[0], [1], [0]]


def test_awkward_torchmetrics_are_right_by_epoch_and_by_step(cli):
    assert column(
        trained(cli, program("AwkwardMetrics"), folder="epochs"), "error"
    ) == pytest.approx([1 / 3] * 3)
    config = program("AwkwardMetrics", val_check_interval=5, check_val_every_n_epoch=None)
    run = trained(cli, config)
    assert column(run, "total")[:3] == [10, 35, 60] and column(run, "late")[:2] == [6, 6]
    assert_same_training(killed(cli, config, [2, 9], "checkpoint_minutes=0"), run)
