"""Build, fit and test: what every rank of `train` and `resume` runs."""

from collections.abc import Sequence

from pytorch_lightning import Callback, LightningDataModule, LightningModule
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from pytorch_lightning.utilities.model_helpers import is_overridden

from losslab.callbacks.reseed import seed_all
from losslab.config import Config
from losslab.data.info import DataInfo
from losslab.engine.build import build_data, build_model, explain_mismatch, load_weights
from losslab.engine.environment import environment
from losslab.engine.launch import worker_ranks
from losslab.engine.optimizer_check import OptimizerCheck
from losslab.engine.outcome import Outcome
from losslab.engine.speed import threads_for
from losslab.engine.trainers import build_tester, build_trainer
from losslab.errors import Failure, UsageError, require
from losslab.runs.folder import Run


def fit(config: Config, run: Run, outcome: Outcome | None, overrides: Sequence[str] = ()) -> None:
    """Continues from the run's last checkpoint if it has one. Only rank 0 has an `outcome`."""
    checkpoint = run.last if run.last.exists() else None
    data = build_data(config)
    info = DataInfo.of(data)
    model = build_model(config, info)
    if config["init_from"] and not checkpoint:
        start_from(Run.open(config["init_from"]), model)
    if config["compile"]:
        compile_in_place(model)
    trainer = build_trainer(config, run, OptimizerCheck(config, overrides))
    if trainer.world_size > 1:
        require(
            info.splittable,
            "this data is one full batch and cannot be split: use trainer.devices=1",
        )
    else:
        require(outcome, "this process is one of several ranks: add trainer=ddp")
    if outcome:
        outcome.start(trainer, model, info)

    with threads_for(model):
        # Lightning sets this to 1. Every optimizer step asks whether there is a GPU, and without
        # one that then means a search of the disk for NVIDIA's library, up to 0.8 ms each time.
        with environment(PYTORCH_NVML_BASED_CUDA_CHECK="0"), worker_ranks(trainer, config, run):
            seed_all(config["seed"])  # a split made in `setup` is then the same in fit and test
            try:
                trainer.fit(model, data, ckpt_path=checkpoint, weights_only=True)
            except MisconfigurationException as error:
                raise UsageError(str(error)) from error
            except RuntimeError as error:
                if trainer.global_step == 0:
                    explain_mismatch(config, model, error)
                raise
        if outcome and config["test"] and can_test(config, model, data):
            load_weights(model, run, run.best)
            outcome.test_metrics = test(config, model, data)


def start_from(source: Run, model: LightningModule) -> None:
    try:
        load_weights(model, source, source.best)
    except Failure as error:
        raise UsageError(f"init_from: {error}") from error


def compile_in_place(model: LightningModule) -> None:
    """Keeps the checkpoint's keys. The children too, as a step may call one and not `forward`."""
    for module in (model, *model.children()):
        if any(True for _ in module.parameters()):
            module.compile()


def can_test(config: Config, model: LightningModule, data: LightningDataModule) -> bool:
    defined = is_overridden("test_step", model) and is_overridden("test_dataloader", data)
    wanted = config["trainer"].get("limit_test_batches") != 0
    return defined and wanted and DataInfo.of(data).has_test_set


def test(
    config: Config, model: LightningModule, data: LightningDataModule, *callbacks: Callback
) -> dict[str, float]:
    seed_all(config["seed"])
    results = build_tester(config, *callbacks).test(model, data, verbose=False)
    return {name: value for result in results for name, value in result.items()}
