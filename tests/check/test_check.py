import json
from pathlib import Path

import pytest
from helpers import TOY, make_images
from patients import PROGRAMS

from losslab.runs.folder import Run

# The rest take too long for the quick tests.
QUICK = {"table: none", *{kind: name for name, kind in PROGRAMS.items() if kind}.values()}


def line(name):
    kind, twist = name.split(": ")
    own = f"'+{{0}}.kind={kind}' '+{{0}}.twist=\"{twist}\"'"
    targets = (
        "data._target_=patients.Data model._target_=patients.Model ~model.dropout ~model.plateau"
    )
    return f"{TOY} experiment=plain {targets} model.lr=0.003 trainer.max_epochs=10 {own.format('data')} {own.format('model')}"


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in PROGRAMS],
)
def test_the_cause_comes_first_and_a_healthy_program_has_none(cli, name):
    expected = PROGRAMS[name]
    report = json.loads(cli(f"check --json {line(name)}", status=1 if expected else 0).out)
    assert [finding["kind"] for finding in report["findings"]] == [expected] * bool(expected)
    assert not [reason for reason in report["skipped"].values() if "Error" in reason]
    assert list(Path().iterdir()) == []


def test_a_diverged_run_prints_its_check_whose_suggestion_then_trains(cli, train):
    run = train("experiment=toy_table optimizer=sgd optimizer.lr=1e3 trainer.max_epochs=50", 1)
    command = run.output.out.partition("cause: losslab ")[2].splitlines()[0]
    output = cli(command, status=1).out
    assert output.startswith("rate_too_high") and Path("range_test.png").exists()
    fix = output.partition("Try: ")[2].split()[0]
    cli(f"{command.replace('check', 'train', 1)} {fix} hydra.run.dir=cured")
    assert Run("cured").result()["metrics"]["val/loss"] < (2**2 + 1) / 12 / 5  # of the variance


def test_an_endless_stream_and_a_gan_are_checked_as_far_as_they_can_be(cli):
    own = f"{TOY} experiment=plain ~model.dropout ~model.plateau data._target_=programs.Data"
    output = cli(f"check {own} model._target_=programs.Gan +data.kind=endless").out
    assert "no findings" in output and "skipped rate: the module steps its own optimizers" in output


def test_a_test_folder_is_not_read(cli, tmp_path):
    make_images(tmp_path / "pictures/train")
    make_images(tmp_path / "pictures/test", count=1)
    Path("pictures/test/dark/0.png").write_text("no picture")
    assert "no findings" in cli(f"check {TOY} data=image_folder data.root=pictures").out


def test_a_crash_that_no_probe_explains_is_the_steps_own_error(cli):
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        cli(f"check {TOY} experiment=toy_table model._target_=toy.WrongWidth")
