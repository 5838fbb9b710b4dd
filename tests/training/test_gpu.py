import json

import pytest
import torch
from helpers import CRASH, column
from toy import ToyClassifier, ToyImages

from losslab.data.batches import Samples, batches

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize(
    "overrides",
    [
        "data.num_workers=2",
        "trainer.precision=bf16-mixed scheduler=one_cycle",
        "trainer.precision=16-mixed trainer.gradient_clip_val=1",
        "compile=true",
    ],
)
def test_a_run_trains_resumes_and_evaluates_on_the_gpu(cli, train, overrides):
    run = train(f"trainer.accelerator=gpu trainer.max_epochs=5 {overrides} {CRASH}", status=1)
    cli("resume run")
    assert run.result()["provenance"]["device"] == "cuda"
    assert column(run, "val/loss")[-1] < column(run, "val/loss")[0]
    loss = json.loads(cli("evaluate run").out)["test/loss"]
    assert loss == pytest.approx(run.result()["metrics"]["test/loss"], rel=0.02)
    cli("surface run --resolution 3")


def test_batching_and_stepping_never_wait_for_the_gpu():
    model, samples = ToyClassifier([1, 8, 8], 3).cuda(), ToyImages(size=8).samples("train")
    loader = batches(
        Samples(samples.x.cuda(), samples.y.cuda(), samples.transform), 8, shuffle=True
    )
    optimizer = model.configure_optimizers()
    torch.cuda.set_sync_debug_mode("error")
    try:
        for batch in loader:
            model.step(batch, "train").backward()
            optimizer.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(weight.grad.is_cuda for weight in model.parameters())
