"""The data of one run: the sources of training pairs with their weights, and the validation scenes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from dotmo.data.multi_view import MultiViewScene
from dotmo.data.scenes import Scene, list_scene_directories
from dotmo.datasets.loading import load_photos, load_training_scenes, load_validation_scenes, read_validation_views
from dotmo.datasets.settings import DataSettings
from dotmo.datasets.splits import AnyScene, Split, split_scenes
from dotmo.training.pairs.sources import PairSources


@dataclass
class TrainingData:
    """The training sources, the validation scenes, and a description of whether the two overlap."""

    sources: PairSources
    validation: list[AnyScene]
    validated_on: str


def _create_split(scenes: Sequence[AnyScene], settings: DataSettings) -> Split:
    if settings.validation_root:
        validation = load_validation_scenes(list_scene_directories(Path(settings.validation_root)), settings)
        return Split(list(scenes), validation, "the scenes of data.validation_root")
    training, validation, description = split_scenes(scenes, settings)
    validation = [
        read_validation_views(scene.directory, scene.paths) if isinstance(scene, MultiViewScene) else scene
        for scene in validation
    ]
    if settings.root is None:
        description = f"dotmo's bundled scenes ({description})" + (", not on data.photos" if settings.photos else "")
    return Split(training, validation, description)


def create_training_data(scenes: Sequence[AnyScene], settings: DataSettings) -> TrainingData:
    """Split the loaded `scenes` of `settings.root`, and add the rendered scenes and `settings.photos`."""
    training, validation, description = _create_split(scenes, settings)
    weights = [
        math.prod(weight for pattern, weight in settings.weights.items() if fnmatch(scene.name, pattern))
        for scene in training
    ]
    rendered = (
        load_training_scenes(list_scene_directories(Path(settings.rendered)), settings) if settings.rendered else []
    )
    aligned_weight = sum(weight for scene, weight in zip(training, weights) if isinstance(scene, Scene)) or 1
    weights = [(1 - settings.rendered_share) * weight / aligned_weight for weight in weights]
    weights += [settings.rendered_share / len(rendered) for _ in rendered]
    photos = load_photos(Path(settings.photos), settings.longest_side) if settings.photos else None
    return TrainingData(
        PairSources(training + rendered, weights, photos, settings.photo_share), validation, description
    )
