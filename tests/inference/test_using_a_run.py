import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TOY, events, make_images, snapshot, weights
from PIL import Image
from toy import ToyClassifier, noisy_images

from losslab.inference.loss_surface import direction


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_evaluate_reproduces_the_test_metrics_and_only_adds_files(cli, classifier):
    before, recorded = snapshot(classifier.path), classifier.result()["metrics"]
    metrics = json.loads(cli("evaluate classifier").out)
    assert metrics == {name: recorded[name] for name in ("test/loss", "test/acc")}
    assert snapshot(classifier.path).items() > before.items()
    counts = np.loadtxt("classifier/confusion.csv", delimiter=",", skiprows=1, usecols=(1, 2, 3))
    assert counts.sum(axis=1).tolist() == [6, 6, 5]
    assert counts.trace() / 17 == pytest.approx(metrics["test/acc"])


def test_evaluate_on_other_images_takes_them_all(cli, classifier, tmp_path):
    make_images(tmp_path / "other", classes=("ant", "bee", "cat"), count=5)
    assert "15 samples" in cli("evaluate classifier data=image_folder data.root=other").err
    Path("other/cat").rename("other/cow")
    assert "cow" in cli("evaluate classifier data=image_folder data.root=other", status=2).err
    assert "optimizer.lr" in cli("evaluate classifier optimizer.lr=1", status=2).err


def test_predict_labels_images_as_the_model_does(cli, classifier):
    pixels, _ = noisy_images(4, seed=5)
    Path("images").mkdir()
    for index, image in enumerate(pixels):
        Image.fromarray(image[0].numpy()).save(f"images/{index}, a.PNG")
    model = ToyClassifier.load_from_checkpoint(classifier.best, map_location="cpu").eval()
    probabilities, labels = model(pixels / 255).softmax(1).max(1)
    rows = rows_of(cli("predict classifier images").out)
    assert [row["file"] for row in rows] == [f"images/{index}, a.PNG" for index in range(4)]
    assert [row["label"] for row in rows] == [("ant", "bee", "cat")[label] for label in labels]
    assert [float(row["probability"]) for row in rows] == pytest.approx(
        probabilities.tolist(), abs=1e-5
    )


def test_predict_and_export_need_no_training_data(cli, train, tmp_path):
    make_images(tmp_path / "images", classes=("=1+1", "@${x}"))
    train("data=image_folder data.root=images data.num_workers=0 trainer.max_epochs=10")
    shutil.copy("images/=1+1/0.png", "one.png")
    shutil.rmtree("images")
    assert rows_of(cli("predict run one.png").out)[0]["label"] in ("'=1+1", "'@${x}")  # as text
    assert Path(cli("export run").out.strip()).name == "model.pt2"


@pytest.mark.parametrize("text", ["My points\n\nB;id;A\n0,5;x;2\n", "2,0.5\n"])
def test_predict_matches_columns_by_name_or_else_by_place(cli, regressor, text):
    Path("in.csv").write_text(text)
    [row] = rows_of(cli("predict regressor in.csv").out)
    state = weights(regressor, "best")
    expected = state["net.weight"][0] @ torch.tensor([2, 0.5]) + state["net.bias"]
    assert list(row) == ["a", "b", "prediction"]
    assert float(row["prediction"]) == pytest.approx(expected.item(), abs=1e-6)


@pytest.mark.parametrize(
    ("text", "named"), [("a,c\n1,2", "a, b"), ("a,b\n1,", "line 2"), ("a,b\n1,x", "'x'")]
)
def test_predict_names_what_is_wrong_with_a_table(cli, regressor, text, named):
    Path("in.csv").write_text(text)
    output = cli("predict regressor in.csv", status=1)
    assert named in output.err and not output.out


@pytest.mark.parametrize("file", ["config_file", "result_file", "data_file", "best"])
def test_a_damaged_file_is_named(cli, classifier, file):
    getattr(classifier, file).write_text("{broken")
    [line] = cli("evaluate classifier", status=1).err.splitlines()
    assert getattr(classifier, file).name in line


def test_a_missing_run_a_misfit_and_a_newer_format_are_named(cli, classifier, regressor):
    assert "config.yaml" in cli("export nowhere", status=2).err
    shutil.copy(regressor.best, classifier.best)
    assert "best.ckpt does not fit" in cli("export classifier", status=1).err
    regressor.result_file.write_text('{"format": 99}')
    assert "format 99" in cli("export regressor", status=1).err


def test_a_checkpoint_cannot_run_code(cli, classifier):
    class Payload:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    torch.save({"state_dict": Payload(), "epoch": 0}, classifier.best)
    cli("evaluate classifier", status=1)
    assert not Path("ran").exists()


@pytest.mark.parametrize("experiment", ["toy", "plain"])
def test_the_surfaces_centre_is_the_checkpoints_loss(cli, train, experiment):
    run = train(f"experiment={experiment}")
    cli("surface run --resolution 3")
    first = Path("run/surface.csv").read_text()
    rows = rows_of(first)
    assert (rows[4]["x"], rows[4]["y"]) == ("0.0", "0.0")
    assert float(rows[4]["val/loss"]) == pytest.approx(run.result()["metrics"]["val/loss"])
    assert len({row["train/loss"] for row in rows}) == 9
    cli("surface run --resolution 3")
    assert Path("run/surface.csv").read_text() == first


def test_directions_have_each_filters_norm():
    weight = torch.randn(5, 3, 2, 2).to(memory_format=torch.channels_last)
    found = direction(weight, torch.Generator())
    torch.testing.assert_close(found.flatten(1).norm(dim=1), weight.flatten(1).norm(dim=1))
    assert not direction(torch.ones(5), torch.Generator()).any()


def test_metrics_from_the_config_cover_the_whole_stage_and_can_be_the_monitor(cli, train):
    run = train("metrics=f1 monitor.metric=val/f1 monitor.mode=max data.batch_size=2")
    assert run.result()["metrics"]["val/f1"] == max(row["val/f1"] for row in run.history())
    metrics = json.loads(cli("evaluate run").out)
    rows, scores = (
        rows_of(Path(f"run/{name}.csv").read_text()) for name in ("predictions", "classes")
    )
    f1 = []
    for score in scores:
        true, said = ([row[key] == score["class"] for row in rows] for key in ("true", "predicted"))
        right = sum(a and b for a, b in zip(true, said, strict=True))
        assert float(score["recall"]) == pytest.approx(right / sum(true))
        assert (
            score["precision"] == ""
            if not sum(said)
            else float(score["precision"]) == right / sum(said)
        )
        f1.append(2 * right / (sum(true) + sum(said)))
    assert metrics["test/f1"] == pytest.approx(np.mean(f1))
    assert metrics["test/loss"] == pytest.approx(np.mean([float(row["loss"]) for row in rows]))
    assert Path("run/mistakes.png").exists()


OWN_TABLE = "experiment=toy_table data._target_=toy.OwnTable model._target_=toy.TwoOutputs"


def test_predict_and_export_apply_a_data_modules_to_input_and_give_every_output(cli, train):
    state = weights(train(f"{OWN_TABLE} data._target_=toy.OwnTableWithToInput"), "best")
    Path("in.csv").write_text("b,a\n130,110\n")
    expected = state["net.weight"] @ torch.tensor([0.1, 0.3]) + state["net.bias"]
    [row] = rows_of(cli("predict run in.csv").out)
    assert [float(row[f"prediction_{n}"]) for n in (0, 1)] == pytest.approx(
        expected.tolist(), abs=1e-6
    )
    program = torch.export.load(cli("export run").out.strip()).module()
    torch.testing.assert_close(program(torch.tensor([[110.0, 130.0]]))[0], expected)


def test_without_to_input_predict_refuses_and_names_it(cli, train):
    train(OWN_TABLE)
    Path("in.csv").write_text("a,b\n0.5,0.2\n")
    output = cli("predict run in.csv", status=2)
    assert "to_input" in output.err and not output.out


def test_a_module_with_its_own_loaders_works_with_every_verb(cli, train):
    own = "experiment=plain data=none model._target_=toy.OwnLoaders"
    run, reference = train(own), train("experiment=plain", folder="reference")
    assert run.history() == reference.history()
    assert json.loads(cli("evaluate run").out)["test/loss"] == run.result()["metrics"]["test/loss"]
    cli("resume run trainer.max_epochs=4")
    cli("surface run --resolution 3")
    assert json.loads(cli(f"check --json {TOY} {own}").out)["findings"] == []


def test_a_test_has_the_runs_callbacks_logger_and_folder(cli, train):
    run = train("+callbacks.own._target_=toy.UsesTheTest")
    assert run.result()["metrics"]["test/seven"] == 7 and events(run).Tensors("note/text_summary")
    assert [len(events(run).Scalars(tag)) for tag in ("own", "test/seven")] == [1, 1]
    (run.path / "tested").unlink()
    assert json.loads(cli("evaluate run").out)["test/seven"] == 7
    assert (run.path / "tested").exists()


def test_a_module_that_compiles_a_layer_for_the_fit_can_be_evaluated(cli, train):
    run = train("experiment=plain model._target_=toy.CompilesForTheFit")
    assert json.loads(cli("evaluate run").out)["test/loss"] == run.result()["metrics"]["test/loss"]
