"""From a training config to a model file. `dotmo train` and leave-one-scene-out both use it."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import lightning as L
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

from dotmo.api import load
from dotmo.datasets.settings import DataSettings
from dotmo.errors import InputError, check_integer_range
from dotmo.io.models import ModelFile, write_model
from dotmo.io.ownership import write_owned_file
from dotmo.operators.base import Operator
from dotmo.operators.registry import build_operator
from dotmo.training.dataset import TrainingData
from dotmo.training.objectives.mapped import Term
from dotmo.training.recipe import Recipe, train
from dotmo.training.svr.regression import SampleCache

MODEL_FILE_NAME = "model.safetensors"


def to_container(config: DictConfig) -> Any:
    """Return `config` as dicts and lists, with interpolations resolved."""
    return OmegaConf.to_container(config, resolve=True)


def write_owned_model(path: Path, model: ModelFile) -> None:
    """Write a model file, unless `path` holds a file that dotmo did not write."""
    with TemporaryDirectory(prefix="dotmo-") as temporary_directory:
        write_model(Path(temporary_directory, MODEL_FILE_NAME), model)
        write_owned_file(path, Path(temporary_directory, MODEL_FILE_NAME).read_bytes())


def get_data_settings(config: DictConfig) -> DataSettings:
    return DataSettings(**to_container(config.data))


def prepare_training(config: DictConfig) -> tuple[Operator, Recipe]:
    """Seed the process, and build the operator and the recipe. An invalid setting raises before training starts."""
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", module="lightning")  # Advice on data loaders and Slurm that does not apply.
    warnings.filterwarnings("ignore", "The AccumulateGrad node")  # A CUDA graph is recorded on a stream of its own.
    check_integer_range(0, 2**31, seed=config.seed, validation_seed=config.validation_seed)
    L.seed_everything(config.seed, verbose=False)
    operator = load(config.init) if config.init else build_operator(to_container(config.operator))
    stages = instantiate(config.get("guidance", {}), _convert_="all")
    if config.init:  # Regression would throw the given weights away.
        stages.pop("targets", None)
    if stages.get("tune") and stages["tune"].steps and not list(operator.parameters()):
        raise InputError(f"{config.init}: this operator has no weights to tune; use experiment=baseline")
    terms = {name: instantiate(term, _target_=Term, _convert_="all") for name, term in config.objective.items()}
    recipe = Recipe(
        config.seed,
        to_container(config.trainer),
        instantiate(config.consumer),
        terms,
        validation_seed=config.validation_seed,
        **stages,
        **to_container(config.search),
    )
    if not (stages or recipe.choices):
        raise InputError("this operator has no weights to train; search its settings with experiment=baseline")
    return operator, recipe


def validate_overrides_used(config: DictConfig, override_keys: Sequence[str]) -> None:
    """Raise InputError if one of `override_keys` would have no effect on the run."""
    tuning_steps = OmegaConf.select(config, "guidance.tune.steps")
    unused_prefixes = {
        "init= defines the operator": config.init and ("operator.", "guidance.targets.", "guidance.svr."),
        "this run tunes nothing": not tuning_steps
        and ("objective", "data.photo", "data.rendered_share", "data.weights"),
        "there is no init= to prune": not config.init and ("guidance.tune.width",),
        "there is no data.photos": not config.data.photos and ("data.photo_share",),
        "there is no data.rendered": not config.data.rendered and ("data.rendered_share",),
        "data.validation_root holds the validation scenes": config.data.validation_root
        and ("data.held_out", "data.validation="),
        "data.validation names the scenes": config.data.validation and ("data.held_out",),
    }
    for reason, prefixes in unused_prefixes.items():
        if keys := [key for key in override_keys if f"{key}=".startswith(prefixes or ())]:
            raise InputError(f"{keys[0]} would have no effect, because {reason}; leave it out")


def train_model(
    operator: Operator, recipe: Recipe, data: TrainingData, run_directory: Path, cache: SampleCache
) -> dict[str, Any] | None:
    """Train, write the model file to `run_directory` and return its report. Ranks other than 0 return None."""
    if (result := train(operator, data, recipe, run_directory, cache)) is None:
        return None
    operator, report = result
    trained_on = ", ".join(scene.name for scene in data.sources.scenes)
    write_owned_model(run_directory / MODEL_FILE_NAME, ModelFile(operator.settings, operator.state_dict(), trained_on))
    return report
