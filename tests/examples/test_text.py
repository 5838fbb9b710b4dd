import math
from pathlib import Path

import pytest
import torch
from helpers import assert_same_training, column, events, weights

from losslab_examples.text.data import TextData
from losslab_examples.text.model import CharTransformer

SMALL = "experiment=text data.file=text.txt data.context=8 model.width=16 model.depth=1"


def test_the_model_has_its_size_and_sees_no_later_character():
    model, tokens = CharTransformer([64], 65), torch.randint(65, (1, 64))
    assert sum(w.numel() for w in model.parameters()) == 4 * 12 * 128**2 + 2 * 65 * 128 + 65
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.1)
    torch.testing.assert_close(model(tokens)[:, :20], model(tokens[:, :20]), atol=1e-4, rtol=0)


def test_validation_predicts_each_character_of_the_last_tenth_once():
    text = "".join(chr(0x100 + index) for index in range(230))
    Path("text.txt").write_text(text, encoding="utf-8")
    data = TextData("text.txt", context=8, batch_size=5)
    targets = torch.cat([y[y >= 0] for _, y in data.val_dataloader()])
    assert "".join(data.classes[index] for index in targets) == text[208:]
    assert all(y.max() < 207 and torch.equal(x + 1, y) for x, y in data.train_dataloader())


def test_a_run_learns_by_steps_writes_samples_and_continues_a_prompt(cli, train):
    Path("text.txt").write_text("abcdefg " * 100)
    run = train(f"{SMALL} optimizer.lr=0.03 trainer.max_steps=80 trainer.val_check_interval=40")
    assert column(run, "step") == [40, 80] and column(run, "val/loss")[-1] < 0.1 * math.log(8)
    assert [event.step for event in events(run).Tensors("sample/text_summary")] == [40, 80]
    Path("prompt.txt").write_text("abc\n")
    assert cli("predict run prompt.txt").out.startswith("abcdefg abc")
    Path("prompt.txt").write_text("abz")
    assert "'z'" in cli("predict run prompt.txt", status=1).err


@pytest.mark.parametrize(
    ("content", "status", "named"),
    [(b"short", 2, "needs 90"), (b"\x89PNG" * 99, 1, "not UTF-8"), (b"a\0" * 99, 1, "not UTF-8")],
)
def test_a_file_that_will_not_do_is_named(train, content, status, named):
    Path("text.txt").write_bytes(content)
    [line] = train(SMALL, status).output.err.splitlines()
    assert named in line and "text.txt" in line


@pytest.mark.slow
def test_shakespeare_is_learnt(train, real_data):
    run = train(f"experiment=text data.file={real_data('shakespeare.txt')}")
    assert run.result()["metrics"]["val/loss"] <= 1.88


@pytest.mark.slow
def test_a_sharded_run_trains_as_two_whole_copies_do_and_opens_in_one_process(cli, train):
    Path("text.txt").write_text("abcdefg hij" * 200)
    line = (
        f"{SMALL} trainer.max_steps=12 trainer.val_check_interval=8 trainer.gradient_clip_val=0.5"
    )
    line += " trainer.accumulate_grad_batches=2 trainer.accelerator=cpu"
    whole = train(f"{line} trainer=ddp_cpu", folder="whole")
    sharded = train(f"{line} trainer=fsdp", folder="sharded")
    for name in ("step", "lr", "train/loss", "val/loss"):
        assert column(sharded, name) == pytest.approx(column(whole, name), rel=1e-4)
    torch.testing.assert_close(weights(sharded), weights(whole), atol=1e-4, rtol=0)

    kill = (
        "+callbacks.kill._target_=programs.Kill +callbacks.kill.before=[1,11] checkpoint_minutes=0"
    )
    run = train(f"{line} trainer=fsdp {kill}", status=1)
    cli("resume run", status=1)
    cli("resume run")
    assert_same_training(run, sharded)
    assert run.chart.exists()
    Path("prompt.txt").write_text("abc")
    assert cli("predict run prompt.txt").out == cli("predict whole prompt.txt").out
    cli("export run")
    started = train(f"{line} trainer=fsdp init_from=run optimizer.lr=0.0", folder="started")
    assert column(started, "val/loss")[0] == pytest.approx(run.result()["metrics"]["val/loss"])
