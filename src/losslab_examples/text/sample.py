import textwrap

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import TensorBoardLogger

from losslab.lightning_patches.typed import typed_trainer
from losslab_examples.text.data import TextData
from losslab_examples.text.model import CharTransformer


class TextSample(Callback):
    """Shows in TensorBoard what the model writes, at each validation."""

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        data = typed_trainer(trainer).datamodule
        if trainer.sanity_checking or not trainer.loggers:
            return
        if isinstance(module, CharTransformer) and isinstance(data, TextData):
            # On every rank, as a sharded model needs them all. Indented, or it would be Markdown.
            text = textwrap.indent(module.continued("", data.classes), "    ")
            for logger in trainer.loggers:
                if isinstance(logger, TensorBoardLogger):
                    logger.experiment.add_text("sample", text, trainer.global_step)
