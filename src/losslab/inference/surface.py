"""`surface`: train and validation loss on a random plane through the best weights."""

from argparse import Namespace

import numpy as np

from losslab.config import RunConfig
from losslab.config.overrides import with_overrides
from losslab.errors import require
from losslab.runs.code_choice import chosen_code
from losslab.runs.folder import Run
from losslab.verbs import parser_for


def main(arguments: list[str]) -> None:
    parser = parser_for("surface")
    parser.add_argument("--resolution", type=int, default=21, help="points a side, odd (21)")
    parser.add_argument("--samples", type=int, default=512, help="from each of train and val (512)")
    parser.add_argument("--radius", type=float, default=1.0, help="1 is each filter's norm (1)")
    parser.add_argument("--seed", type=int, default=0, help="for directions and samples (0)")
    options = parser.parse_args(arguments)
    require(options.resolution in range(3, 1002, 2), "--resolution must be odd, from 3 to 1001")
    require(options.samples > 0, "--samples must be 1 or more")
    require(0 < options.radius < np.inf, "--radius must be above 0")
    require(0 <= options.seed < 2**32, "--seed must be from 0 to 4294967295")
    run = Run.open(options.run)
    with chosen_code(run, options.code):
        draw_surface(run, with_overrides(run.config(), {}), options)


def draw_surface(run: Run, config: RunConfig, options: Namespace) -> None:
    from losslab.callbacks.progress import track
    from losslab.inference.loss_grid import evaluate_grid
    from losslab.inference.loss_surface import LossSurface
    from losslab.inference.surface_chart import save_grid
    from losslab.training import build
    from losslab.training.seen_data import build_data_for_run, check_same_data
    from losslab.training.trainers import for_this_machine
    from losslab.training.weights import load_model

    config = for_this_machine(config, run)
    model, data = load_model(run, config), build_data_for_run(config, run)
    check_same_data(run, data, build.describe_data(config, data, run.data_info()), {})
    surface = LossSurface(config, model, data, options.samples, options.seed)
    half = options.resolution // 2
    axis = np.arange(-half, half + 1) / half * options.radius
    grid = evaluate_grid({"x": axis, "y": axis}, surface.losses, track)
    save_grid(grid, run.path / "surface.png", f"{config['name']}: loss around the best weights")
    print(run.path / "surface.png")
