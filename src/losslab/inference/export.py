"""`export`: the best weights as a program that needs no losslab, with a free batch size."""

import logging
import warnings
from importlib.util import find_spec
from typing import Any

from losslab.errors import Failure, UsageError, missing_extra, require
from losslab.files.atomic import replacing
from losslab.runs.code_choice import chosen_code
from losslab.runs.folder import Run
from losslab.verbs import parser_for

log = logging.getLogger(__name__)


def main(arguments: list[str]) -> None:
    parser = parser_for("export")
    parser.add_argument("--format", choices=["pt2", "onnx"], default="pt2")
    options = parser.parse_args(arguments)
    run = Run.open(options.run)
    require(options.format == "pt2" or find_spec("onnxscript"), missing_extra("onnx"))
    with chosen_code(run, options.code, lambda: sample_outputs(run)):
        export(run, options.format)


def model_and_example(run: Run) -> tuple[Any, Any]:
    """The model with its preprocessing in front, and one input for it."""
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
    return model, example


def sample_outputs(run: Run) -> list[Any]:
    """The model's outputs for its example, and for random inputs of several scales."""
    import torch
    from lightning_utilities.core.apply_func import apply_to_collection

    model, example = model_and_example(run)
    torch.manual_seed(0)
    inputs = [example]
    if example.is_floating_point():
        noise = torch.randn(8, *example.shape[1:], dtype=example.dtype)
        inputs += [noise.sigmoid(), noise, (3 * noise).round(), 100 * noise]
    with torch.inference_mode():
        return apply_to_collection([*map(model, inputs)], torch.Tensor, lambda y: repr(y.tolist()))


def export(run: Run, kind: str) -> None:
    import torch

    model, example = model_and_example(run)
    inputs = (example[:1].repeat_interleave(2, dim=0),)  # a size of 1 would be taken as fixed
    shapes = ({0: torch.export.Dim("batch")},)
    path = run.path / f"model.{kind}"
    try:
        program = torch.export.export(model, inputs, dynamic_shapes=shapes)
    except Exception as error:  # the tracer raises many kinds
        reason = str(error).strip().partition("\n")[0][:300]
        raise Failure(f"torch cannot trace the model or the data's `to_input`: {reason}") from error
    with replacing(path) as file:
        if kind == "pt2":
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
