from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from helpers import CRASH, TOY, column, events, scalars, snapshot, strict_json, weights
from toy import PlainModule, ToyClassifier, ToyImages, table

from losslab.runs.folder import Run


def test_the_folder_follows_the_contract(classifier):
    result, rows = strict_json(classifier.result_file.read_text()), classifier.history()
    best = min(rows, key=lambda row: row["val/loss"])
    assert classifier.history_file.read_text().startswith("epoch,step,lr,train/loss,val/loss,")
    assert [(row["epoch"], row["step"], row["lr"]) for row in rows] == [
        (epoch, 7 * (epoch + 1), 0.02) for epoch in range(3)
    ]
    assert (result["format"], result["status"], result["best_epoch"]) == (
        2,
        "finished",
        best["epoch"],
    )
    assert result["metrics"]["val/acc"] == best["val/acc"]
    assert {"command", "git_commit", "git_dirty", "versions", "device", "seconds"} <= set(
        result["provenance"]
    )
    assert classifier.chart.read_bytes().startswith(b"\x89PNG")
    assert "epoch 2" in classifier.log.read_text()


def test_the_test_metrics_are_the_best_checkpoints_and_last_is_the_last(train):
    run = train("monitor.mode=max")
    assert run.result()["best_epoch"] == torch.load(run.best)["epoch"] == 0
    assert torch.load(run.last)["epoch"] == 2
    model = ToyClassifier.load_from_checkpoint(run.best, map_location="cpu").eval()
    x, y = next(iter(ToyImages(size=8, batch_size=99).test_dataloader()))
    assert run.result()["metrics"]["test/loss"] == pytest.approx(
        F.cross_entropy(model(x), y).item()
    )


def test_tensorboard_shows_the_historys_numbers(classifier):
    found, result = scalars(classifier), classifier.result()
    for name in ("train/loss", "val/loss", "val/acc", "lr"):
        assert [step for step, _ in found[name]] == [0, 1, 2]
        assert [value for _, value in found[name]] == pytest.approx(column(classifier, name))
    assert found["best/val/loss"][0][1] == pytest.approx(result["metrics"]["val/loss"])
    assert "train/loss_step" in found and "hp_metric" not in found
    assert events(classifier).Tags()["images"] == ["loss"]
    [image] = events(classifier).Images("loss")
    assert image.encoded_image_string == classifier.chart.read_bytes()
    assert set(events(classifier).PluginTagToContent("hparams")) == {
        "_hparams_/session_start_info",
        "_hparams_/session_end_info",
    }


@pytest.mark.parametrize("overrides", ["", "trainer.accumulate_grad_batches=2"])
def test_epoch_means_are_weighted_also_with_lightnings_default_logging(train, overrides):
    run = train(f"experiment=plain model.lr=0 {overrides}")  # batches of 8, 8 and 6
    model = PlainModule.load_from_checkpoint(run.last, map_location="cpu")
    for stage, (x, y) in {"train": table(22, 0), "val": table(11, 1)}.items():
        expected = F.mse_loss(model.net(x), y).item()
        assert column(run, f"{stage}/loss") == pytest.approx([expected] * 3)
        assert column(run, f"{stage}/target") == pytest.approx([y.mean().item()] * 3)
    assert column(run, "logged_last") == [0, 1, 2]


def test_a_seed_fixes_the_history_and_the_sanity_check_does_not_touch_it(train, classifier):
    assert train("seed=0 trainer.num_sanity_val_steps=0").history() == classifier.history()
    assert train("seed=1", folder="other").history() != classifier.history()


def test_epochs_without_validation_have_empty_cells(train):
    run = train("trainer.max_epochs=7 trainer.check_val_every_n_epoch=3")
    assert [row["epoch"] for row in run.history() if "val/loss" in row] == [2, 5]
    assert run.result()["best_epoch"] in (2, 5)


def test_without_validation_the_last_epoch_is_best(train):
    run = train("trainer.limit_val_batches=0")
    assert column(run, "val/loss") == [None] * 3
    assert run.result()["best_epoch"] == 2


def test_max_steps_ends_with_a_validation(train):
    run = train("trainer.max_steps=10")
    assert column(run, "step") == [7, 10]
    assert None not in column(run, "val/loss")


@pytest.mark.parametrize(
    "override",
    [
        "trainer.gradient_clip_val=1e-9",
        "trainer.accumulate_grad_batches=3",
        "trainer.precision=bf16-mixed",
        "optimizer=sgd",
    ],
)
def test_an_override_takes_effect(train, classifier, override):
    assert column(train(override), "val/loss") != column(classifier, "val/loss")


def debugged(cli, preset, overrides="", status=0):
    output = cli(f"train {TOY} debug={preset} {overrides} hydra.run.dir=run", status)
    return Run("run"), output


def test_debug_one_batch_takes_one_batch_in_each_stage(cli):
    run, _ = debugged(cli, "one_batch")
    assert column(run, "step") == [1]
    model = ToyClassifier.load_from_checkpoint(run.best, map_location="cpu").eval()
    for stage in ("val", "test"):
        x, y = next(iter(ToyImages(size=8, batch_size=8).loader(stage)))
        expected = F.cross_entropy(model(x), y).item()
        assert run.result()["metrics"][f"{stage}/loss"] == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:Error detected in")
def test_debug_anomaly_names_the_operation(cli):
    with pytest.raises(RuntimeError, match="SqrtBackward0"):
        debugged(cli, "anomaly", "model._target_=toy.NanGradient")


def test_debug_profile_times_the_hooks(cli):
    run, output = debugged(cli, "profile")
    reports = "".join(path.read_text() for path in run.path.glob("*.txt"))
    assert "run_training_batch" in output.err + reports


def test_a_plus_may_also_change_a_key_that_exists(train):
    run = train("optimizer=adam_fused +optimizer.fused=false")
    assert torch.load(run.last)["optimizer_states"][0]["param_groups"][0]["fused"] is False


def test_a_partial_reaches_the_model_as_a_function(train):
    run = train("experiment=plain model._target_=toy.TakesAnOptimizer +optimizer._partial_=true")
    assert column(run, "lr") == [0.02] * 3


@pytest.mark.parametrize("model", ["PassesAllOn", "GivesItsOwnShape"])
def test_what_a_constructor_passes_on_reaches_its_base_class(train, model):
    run = train(f"experiment=toy_table model._target_=toy.{model} +optimizer._partial_=true")
    assert column(run, "lr") == [0.02] * 3


def test_a_partial_scheduler_gets_the_optimizer(train):
    keys = ["_target_=torch.optim.lr_scheduler.ExponentialLR", "_partial_=true", "gamma=0.5"]
    run = train(" ".join(f"+scheduler.{key}" for key in keys))
    assert column(run, "lr") == [0.02, 0.01, 0.005]


def test_a_moved_class_is_followed(cli, classifier, monkeypatch):
    moves = {"old": "nowhere", "old.Net": "new.ToyClassifier", "old.N": "nowhere", "new": "toy"}
    monkeypatch.setattr("losslab.config.moves.moves", lambda: moves)
    text = classifier.config_file.read_text()
    classifier.config_file.write_text(text.replace("toy.ToyClassifier", "old.Net"))
    assert "test/acc" in cli("evaluate classifier").out


def test_debug_overfit_learns_three_batches_by_heart(train):
    run = train("debug=overfit trainer.max_epochs=40 model.dropout=0")
    assert column(run, "step")[-1] == 3 * 40 and column(run, "train/loss")[-1] < 0.02
    assert "test/loss" not in run.result()["metrics"]


def test_early_stopping_follows_the_monitor(train):
    run = train(
        "callbacks=early_stopping callbacks.early_stopping.patience=2 monitor.mode=max "
        "trainer.max_epochs=30"
    )
    assert len(run.history()) == run.result()["best_epoch"] + 3


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        ("optimizer.lrr=1", "optimizer.lrr"),
        ("+unknown=1", "unknown"),
        ("+path=elsewhere data=fashion_mnist", "path=elsewhere"),  # only the start of ${paths.data}
        ("+paths.dat=elsewhere data=fashion_mnist", "paths.dat"),
        ("+model.depth=1", "model.depth"),
        ("optimizer.lr=fast", "optimizer.lr"),
        ("optimizer.lr=-1", "optimizer.lr"),
        ("test=flase", "test"),
        ("seed=-1", "seed"),
        ("data=fashion_mnist data.channels=2", "data.channels"),
        ("data=fashion_mnist +data.colour=2", "data.colour"),
        ("+model._partial_=true", "_partial_"),
        ("data.batch_size=0", "data.batch_size"),
        ("data.batch_size=1.5", "data.batch_size"),
        ("trainer.max_epochs=many", "trainer.max_epochs"),
        ("trainer.precision=12", "trainer.precision"),
        ("trainer.limit_val_batches=1.5", "limit_val_batches"),
        ("trainer.val_check_interval=0", "val_check_interval"),
        ("trainer.val_check_interval=99", "val_check_interval"),
        ("checkpoint_minutes=-1", "checkpoint_minutes"),
        ("experiment=nothing", "experiment/nothing"),
        ("data=image_folder", "data.root"),
        ("model=toy_table", "does not fit"),
        ("experiment=toy_table model=toy", "does not fit"),
        ("monitor.metric=val/f1", "monitor.mode"),
        ("monitor.metric=val/f1 monitor.mode=max", "val/loss, val/acc"),
        ("experiment=plain optimizer.lr=0.5", "optimizer.lr"),
        ("experiment=plain optimizer=adamw", "optimizer=adamw"),
        ("experiment=plain model.plateau=true scheduler=cosine", "scheduler"),
        ("experiment=toy_table trainer=ddp_cpu", "cannot be split"),
        ("callbacks=early_stopping trainer.limit_val_batches=0", "early_stopping"),
        ("init_from=nowhere", "nowhere"),
        ("'name=Mass (g)'", """'name="Mass (g)"'"""),
        ("name=été", """'name="été"'"""),
    ],
)
def test_a_bad_override_is_named_and_leaves_no_run(train, overrides, named):
    run = train(overrides, status=2)
    assert named in run.output.err
    assert len(run.output.err.splitlines()) <= 5
    assert not run.path.exists()


def test_runs_get_their_own_folders(cli):
    for _ in range(2):
        cli(f"train {TOY} debug=one_batch")
    assert len(list(Path("logs/toy").glob("*-*/result.json"))) == 2


def test_a_folder_that_holds_a_run_is_refused_untouched(train, classifier):
    before = snapshot(classifier.path)
    assert "already holds a run" in train(status=2, folder=classifier.path).output.err
    assert snapshot(classifier.path) == before


def test_a_failure_is_recorded_with_its_traceback_and_a_chart(train):
    run = train(CRASH, status=1)
    assert run.result()["status"] == "failed"
    assert "Traceback" in run.log.read_text() and run.chart.exists()
    assert len(run.history()) == 2


@pytest.mark.parametrize("validation", ["", "trainer.limit_val_batches=0"])
def test_divergence_stops_the_run_and_spares_the_checkpoints(train, validation):
    run = train(
        f"experiment=toy_table optimizer=sgd optimizer.lr=1e3 trainer.max_epochs=50 {validation}", 1
    )
    result = strict_json(run.result_file.read_text())
    assert result["status"] == result["findings"][0]["kind"] == "diverged"
    assert len(run.history()) < 10 and run.chart.exists()
    assert all(value.isfinite().all() for value in weights(run).values())


def test_init_from_starts_at_the_other_runs_best_weights(train, regressor, classifier):
    run = train(f"experiment=toy_table init_from={regressor.path} optimizer.lr=0")
    torch.testing.assert_close(weights(run), weights(regressor, "best"))
    misfit = train(f"init_from={classifier.path} model.width=5", status=2, folder="wider")
    assert "best.ckpt does not fit" in misfit.output.err


def test_odd_characters_in_names_stay_text(cli):
    cli(f"train {TOY} debug=one_batch \"name='a \\$x^$ [b]'\" \"hydra.run.dir='$HOME é'\"")
    assert Run("$HOME é").event_files() and Run("$HOME é").chart.exists()


def test_help_lists_the_verbs_and_completion_knows_them(cli, monkeypatch):
    assert "losslab surface RUN" in cli("--help").out
    assert "unknown verb" in cli("fly", status=2).err
    for line, expected in {
        "losslab re": "resume report",
        "losslab train optimizer=s": "optimizer=sgd",
    }.items():
        monkeypatch.setenv("COMP_LINE", line)
        assert cli("-sc query=bash").out.strip() == expected


def test_overrides_may_stand_on_both_sides_of_an_option(cli):
    assert "seed: 3" in cli(f"train seed=3 {TOY} --cfg job test=false").out
