"""The folds and seeds that every trial runs. Searching over them would pick the luckiest."""

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from losslab.compare.summary import REPEAT_KEYS
from losslab.errors import require


def repeats_of(overrides: dict[str, Override], config: DictConfig) -> dict[str, list[str]]:
    """The values of `seed` and of `data.fold`, for whichever of the two has several."""
    require(
        "data.folds" not in overrides or not overrides["data.folds"].is_sweep_override(),
        "data.folds cannot be searched, since all trials must be scored alike: give it one value",
    )
    repeats = {}
    for key in REPEAT_KEYS:
        if (override := overrides.get(key)) and override.is_sweep_override():
            require(
                override.is_discrete_sweep(),
                f"{override.input_line}: every trial runs each {key}, so give a list such as 0,1,2",
            )
            # Sorting undoes `shuffle`, so that a resumed search finds each job in its folder.
            repeats[override.get_key_element()] = sorted(override.sweep_string_iterator())
    folds = OmegaConf.select(config, "data.folds")
    is_chosen = "data.fold" in overrides or OmegaConf.select(config, "data.fold") is not None
    if isinstance(folds, int) and folds > 1 and not is_chosen:
        repeats["data.fold"] = [str(fold) for fold in range(folds)]
    return repeats


def as_overrides(repeats: dict[str, list[str]]) -> list[str]:
    return [f"{key}={','.join(values)}" for key, values in repeats.items()]
