"""`export`: the best weights as a program that needs no losslab, with a free batch size."""

import logging
import warnings
from importlib.util import find_spec
from typing import Any

from losslab.errors import Failure, UsageError, missing_extra, require
from losslab.files.atomic import replacing
from losslab.runs.folder import Run
from losslab.verbs import parser_for

log = logging.getLogger(__name__)


def main(arguments: list[str]) -> None:
    parser = parser_for("export")
    parser.add_argument("--format", choices=["pt2", "onnx"], default="pt2")
    options = parser.parse_args(arguments)
    run = Run.open(options.run)
    require(options.format == "pt2" or find_spec("onnxscript"), missing_extra("onnx"))

    import torch

    from losslab.inference.preprocessing import load_preprocessing, with_preprocessing
    from losslab.training.weights import load_model

    config, info = run.config(), run.data_info()
    model: Any = load_model(run, config)
    example = model.example_input_array
    if not isinstance(example, torch.Tensor):
        if not info.input_shape:
            needed = "the model's `example_input_array` or the data's `input_shape`"
            raise UsageError(f"export needs {needed}")
        example = torch.zeros(1, *info.input_shape)
    if data := load_preprocessing(run, config):
        model, example = with_preprocessing(model, data, info, example)
    else:
        log.warning(
            "The data has no `to_input`, so the export takes batches as its loaders give them"
        )
    inputs = (example[:1].repeat_interleave(2, dim=0),)  # a size of 1 would be taken as fixed
    shapes = ({0: torch.export.Dim("batch")},)
    path = run.path / f"model.{options.format}"
    try:
        program = torch.export.export(model, inputs, dynamic_shapes=shapes)
    except Exception as error:  # the tracer raises many kinds
        reason = str(error).strip().partition("\n")[0][:300]
        raise Failure(f"torch cannot trace the model or the data's `to_input`: {reason}") from error
    with replacing(path) as file:
        if options.format == "pt2":
            torch.export.save(program, file)
        else:
            file.write(as_onnx(model, inputs, shapes))
    print(path)


def as_onnx(model: Any, inputs: tuple, shapes: tuple) -> bytes:
    import torch

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists operators it skips
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            model,
            inputs,
            dynamic_shapes=shapes,
            input_names=["input"],
            output_names=["output"],
            verbose=False,
        )
    assert program is not None
    return program.model_proto.SerializeToString()
