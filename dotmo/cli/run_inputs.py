"""The input files of a training run: content digests, and snapshots of the shipped models that it reads."""

import re
from collections import defaultdict
from collections.abc import Iterable
from copy import deepcopy
from hashlib import sha256
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from dotmo.api import DEFAULT_OPERATOR, load
from dotmo.data.multi_view import MultiViewScene
from dotmo.data.scenes import MASK
from dotmo.datasets.multi_view_loading import list_model_files
from dotmo.datasets.splits import AnyScene
from dotmo.io.listing import find_images
from dotmo.io.models import ModelFile, compute_checksum
from dotmo.io.ownership import hash_file
from dotmo.training.dataset import TrainingData

INIT_KEY = "init"
TEACHER_KEY = "objective.imitation.loss.teacher"
SNAPSHOT_NAMES = {INIT_KEY: "initial.safetensors", TEACHER_KEY: "teacher.safetensors"}
_ANNOTATION_NAME = re.compile(rf"{re.escape(MASK)}|H_1_\d+(\.txt)?", re.IGNORECASE)


def get_model_sources(config: DictConfig) -> dict[str, str]:
    """Return the shipped name or the path of each model that the run reads, by config key."""
    sources = {INIT_KEY: config.init} if config.init else {}
    if "imitation" in config.objective:
        sources[TEACHER_KEY] = OmegaConf.select(config, TEACHER_KEY) or DEFAULT_OPERATOR
    return sources


def get_shipped_model_names(config: DictConfig) -> dict[str, str]:
    """Return those of `get_model_sources` that are names, whose content can change between releases."""
    return {key: source for key, source in get_model_sources(config).items() if source.isidentifier()}


def load_model_file(source: str) -> ModelFile:
    operator = load(source)
    return ModelFile(operator.settings, operator.state_dict())


def substitute_snapshots(config: DictConfig, run_directory: Path) -> DictConfig:
    """Return a copy of `config` that reads the snapshots in `run_directory` instead of shipped models."""
    config = deepcopy(config)
    for key in get_shipped_model_names(config):
        OmegaConf.update(config, key, str(run_directory / SNAPSHOT_NAMES[key]).replace("${", r"\${"))
    return config


def _combine_file_digests(paths: Iterable[Path]) -> str:
    return sha256(repr(sorted((path.name, hash_file(path)) for path in paths)).encode()).hexdigest()


def _list_annotation_files(scene: AnyScene) -> list[Path]:
    """The mask is in the scene's directory, and a homography is beside its frame, which may be in a subdirectory."""
    directories = {path.parent for path in scene.paths}
    directories.update(parent for parent in scene.paths[0].parents if parent.name == scene.name)
    return [path for directory in directories for path in directory.iterdir() if _ANNOTATION_NAME.fullmatch(path.name)]


def compute_input_digests(config: DictConfig, data: TrainingData) -> dict[str, str]:
    """Hash the content of every input file that affects the result.

    Args:
        config: The run's config, before `substitute_snapshots`.
        data: The loaded training and validation scenes.

    Returns:
        A SHA-256 digest for each scene, by its name, and for each other input, by its config key.
    """
    paths: dict[str, set[Path]] = defaultdict(set)
    for scene in (*data.sources.scenes, *data.validation):
        paths[scene.name].update(scene.paths, _list_annotation_files(scene))
        if isinstance(scene, MultiViewScene):
            paths[scene.name].update(list_model_files(scene.directory))
    if config.data.photos:
        paths["data.photos"].update(find_images(Path(config.data.photos)))
    if config.consumer.get("weights"):
        paths["weights.ALIKED"].add(Path(config.consumer.weights))
    digests = {name: _combine_file_digests(files) for name, files in paths.items()}
    for key, source in get_model_sources(config).items():
        if not source.isidentifier():
            digests[key] = compute_checksum(load_model_file(source))
    return digests
