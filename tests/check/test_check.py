"""Tests of `losslab check`, run through the command line."""

import json
from pathlib import Path

import pytest
from check_cases import CASES
from helpers import TOY, make_images

from losslab.runs.folder import Run

# The quick tests run one healthy case and one case per finding, because all would take too long.
QUICK = {"table: none", *{kind: name for name, kind in CASES.items() if kind}.values()}


def overrides_for(name):
    kind, variant = name.split(": ")
    overrides = f"{TOY} experiment=plain ~model.dropout ~model.plateau"
    for key, target in (("data", "Data"), ("model", "Model")):
        overrides += f" {key}._target_=check_cases.{target}"
        overrides += f" +{key}.kind={kind} '+{key}.variant=\"{variant}\"'"
    return f"{overrides} model.lr=0.003 trainer.max_epochs=10"


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in CASES],
)
def test_a_faulty_case_gets_only_its_cause_and_a_healthy_one_no_finding(cli, name):
    expected = CASES[name]
    report = json.loads(cli(f"check --json {overrides_for(name)}", status=1 if expected else 0).out)
    assert [finding["kind"] for finding in report["findings"]] == [expected] * bool(expected)
    assert not [reason for reason in report["skipped"].values() if "Error" in reason]
    assert list(Path().iterdir()) == []


def test_a_diverged_run_prints_a_check_command_whose_suggestion_fixes_it(cli, train):
    run = train("experiment=toy_table optimizer=sgd optimizer.lr=1e3 trainer.max_epochs=50", 1)
    command = run.output.out.partition("cause: losslab ")[2].splitlines()[0]
    output = cli(command, status=1).out
    assert output.startswith("rate_too_high") and Path("range_test.png").exists()
    fix = output.partition("Try: ")[2].split()[0]
    cli(f"{command.replace('check', 'train', 1)} {fix} hydra.run.dir=fixed")
    target_variance = (2**2 + 1) / 12
    assert Run("fixed").result()["metrics"]["val/loss"] < target_variance / 5


def test_an_endless_stream_and_a_gan_are_checked_as_far_as_they_can_be(cli):
    own = f"{TOY} experiment=plain ~model.dropout ~model.plateau data._target_=programs.Data"
    output = cli(f"check {own} model._target_=programs.Gan +data.kind=endless").out
    assert "no findings" in output and "skipped rate: the module steps its own optimizers" in output


def test_a_test_folder_is_not_read(cli, tmp_path):
    make_images(tmp_path / "images/train")
    make_images(tmp_path / "images/test", count=1)
    Path("images/test/dark/0.png").write_text("not an image")
    assert "no findings" in cli(f"check {TOY} data=image_folder data.root=images").out


def test_a_crash_that_no_probe_explains_raises_the_original_error(cli):
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        cli(f"check {TOY} experiment=toy_table model._target_=toy.WrongWidth")
