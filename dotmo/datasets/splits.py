"""Which scenes or frames are held out for validation."""

from collections.abc import Sequence
from typing import NamedTuple

from dotmo.data.multi_view import MultiViewScene
from dotmo.data.scenes import Scene
from dotmo.datasets.settings import DataSettings
from dotmo.errors import InputError

MAX_VALIDATION_SCENES = 8
AnyScene = Scene | MultiViewScene


class Split(NamedTuple):
    """Scenes for training and for validation, and a description of the latter for the report."""

    training: list[AnyScene]
    validation: list[AnyScene]
    description: str


def _has_views(scenes: Sequence[AnyScene]) -> bool:
    return any(isinstance(scene, MultiViewScene) for scene in scenes)


def _limit_scene_count(scenes: Sequence[AnyScene]) -> list[AnyScene]:
    """Return at most `MAX_VALIDATION_SCENES`, preferring real views."""
    return sorted(scenes, key=lambda scene: isinstance(scene, Scene))[:MAX_VALIDATION_SCENES]


def _take_first_frames(scenes: Sequence[AnyScene], frame_count: int) -> list[AnyScene]:
    return [scene.select_frames(range(len(scene.frames))[:frame_count]) for scene in scenes]


def _split_frames(scene: AnyScene, max_frame_count: int) -> tuple[AnyScene, AnyScene] | None:
    """Return the training and the validation part, or None if either would have no pair."""
    frame_count = min(max_frame_count, len(scene.frames) // 2)
    parts = scene.select_frames(range(frame_count, len(scene.frames))), scene.select_frames(range(frame_count))
    has_pairs = frame_count >= 2 and all(isinstance(part, Scene) or part.flow_paths for part in parts)
    return parts if has_pairs else None


def _hold_out_frames(
    scenes: Sequence[AnyScene], candidates: Sequence[AnyScene], max_frame_count: int
) -> tuple[list[AnyScene], list[AnyScene]]:
    """Return `scenes` without some frames of the `candidates`, and those frames as scenes."""
    parts = {scene.name: split for scene in candidates if (split := _split_frames(scene, max_frame_count))}
    validation = _limit_scene_count([validation_part for _, validation_part in parts.values()])
    training_parts = {scene.name: parts[scene.name][0] for scene in validation}
    return [training_parts.get(scene.name, scene) for scene in scenes], validation


def split_scenes(scenes: Sequence[AnyScene], settings: DataSettings) -> Split:
    """Hold out whole scenes, or else some frames, or else nothing.

    Unless `settings.validation` names the scenes, real views are among the validation data whenever there are any.
    """
    if missing := set(settings.validation) - {scene.name for scene in scenes}:
        raise InputError(f"data.validation: no scene named {', '.join(sorted(missing))}; check the names")
    last_scenes = scenes[len(scenes) - int(settings.held_out * len(scenes)) :]
    names = settings.validation or [scene.name for scene in last_scenes]
    training = [scene for scene in scenes if scene.name not in names]
    if not training:
        raise InputError("data.validation leaves no scene to train on; name fewer")
    if names:
        validation = _take_first_frames([scene for scene in scenes if scene.name in names], settings.validation_frames)
        held_out_views: list[AnyScene] = []
        if not (settings.validation or _has_views(validation)):
            candidates = [scene for scene in training if isinstance(scene, MultiViewScene)]
            training, held_out_views = _hold_out_frames(training, candidates, settings.validation_frames)
        description = f"scenes{' and views' if held_out_views else ''} that it did not train on"
        return Split(training, _limit_scene_count(held_out_views + validation), description)
    training, validation = _hold_out_frames(training, training, settings.validation_frames)
    if validation:
        return Split(training, validation, "frames that it did not train on")
    description = "frames that it trained on" + ("" if _has_views(training) else ", under other homographies")
    return Split(training, _limit_scene_count(training), description)
