"""Rendering of scenes to a dataset directory."""

import json
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
from numpy.random import Generator
from tqdm import tqdm

from dotmo.data.render.layout import Layout, sample_room_layout, sample_street_layout
from dotmo.data.render.lighting import LIGHTING_NAMES, sample_lighting
from dotmo.data.render.tracer import FIELD_OF_VIEW_DEGREES, Tracer
from dotmo.io.ownership import RENDER_SOFTWARE_TAG, check_overwrite, write_owned_file
from dotmo.io.write import write_exr

HALF_FLOAT_MAX = 65504.0
CAMERAS_FILE_NAME = "cameras.json"

_LAYOUT_SAMPLERS = {
    "street": sample_street_layout,
    "room": sample_room_layout,
}  # The keys are the scene names' prefixes.
_MOVING_CAMERA_LIGHTING_NAMES = ("day", "night")


def _plan_frames(scene_directory: Path, frame_count: int, move_camera: bool) -> dict[Path, str]:
    """Return the name of each frame's lighting, by output path."""
    lighting_names = _MOVING_CAMERA_LIGHTING_NAMES if move_camera else LIGHTING_NAMES
    digit_count = 2 if move_camera else 1
    return {
        scene_directory / f"{index:0{digit_count}}_{name}.exr": name
        for index, name in zip(range(frame_count), cycle(lighting_names))
    }


def _write_frame(path: Path, image: np.ndarray) -> None:
    # Half floats span 30 stops. With the median at 0.25, both shadows and highlights are representable.
    write_exr(path, (image / np.median(image) / 4).clip(0, HALF_FLOAT_MAX), software=RENDER_SOFTWARE_TAG)


def _render_fixed_camera(
    tracer: Tracer, scene_directory: Path, frame_count: int, rng: Generator, texture_images: Sequence[np.ndarray]
) -> None:
    for path, lighting_name in _plan_frames(scene_directory, frame_count, move_camera=False).items():
        lighting = sample_lighting(lighting_name, tracer.layout, rng, texture_images)
        _write_frame(path, tracer.render(lighting, tracer.layout.eye, rng))


def _sample_camera_arc(layout: Layout, view_count: int, rng: Generator) -> list[np.ndarray]:
    """Return camera positions on a horizontal arc of 56 degrees around the target, at random heights."""
    distance = np.linalg.norm(layout.eye - layout.target)
    arc_center = layout.target * [1, 0, 1]
    positions = []
    for angle in np.radians(np.linspace(-28, 28, view_count)):
        height = layout.eye[1] * rng.uniform(0.8, 1.2)
        positions.append(np.array([distance * np.sin(angle), height, distance * np.cos(angle)]) + arc_center)
    return positions


def _render_moving_camera(
    tracer: Tracer, scene_directory: Path, frame_count: int, rng: Generator, texture_images: Sequence[np.ndarray]
) -> None:
    """Render views along an arc, alternating day and night, and write their ground-truth poses to cameras.json."""
    layout = tracer.layout
    lightings = {name: sample_lighting(name, layout, rng, texture_images) for name in _MOVING_CAMERA_LIGHTING_NAMES}
    frames = _plan_frames(scene_directory, frame_count, move_camera=True)
    poses = {}
    for (path, lighting_name), eye in zip(frames.items(), _sample_camera_arc(layout, frame_count, rng)):
        _write_frame(path, tracer.render(lightings[lighting_name], eye, rng))
        poses[path.stem] = {"eye": eye.tolist(), "target": layout.target.tolist()}
    focal_length = tracer.size[0] / 2 / np.tan(np.radians(FIELD_OF_VIEW_DEGREES / 2))
    write_owned_file(
        scene_directory / CAMERAS_FILE_NAME, json.dumps({"focal_length": focal_length, "views": poses}, indent=1)
    )


def render_dataset(
    output_directory: Path,
    scene_count: int,
    frame_count: int,
    size: tuple[int, int],
    seed: int,
    texture_images: Sequence[np.ndarray] = (),
    move_camera: bool = False,
) -> None:
    """Render alternating street and room scenes as half-float EXR files.

    Args:
        output_directory: Receives one subdirectory per scene.
        scene_count: Number of scenes.
        frame_count: Number of frames per scene.
        size: Frame (width, height) in pixels.
        seed: Random seed. A scene depends on this seed and on its index, but not on the other scenes.
        texture_images: Linear (H, W, 3) images to use as textures and skies.
        move_camera: Move the camera along an arc. By default the frames are aligned and only the lighting changes.
    """
    layout_names = [name for _, name in zip(range(scene_count), cycle(_LAYOUT_SAMPLERS))]
    scene_directories = [output_directory / f"{name}_{seed}_{index}" for index, name in enumerate(layout_names)]
    for scene_directory in scene_directories:
        check_overwrite(*_plan_frames(scene_directory, frame_count, move_camera))
        if move_camera:
            check_overwrite(scene_directory / CAMERAS_FILE_NAME)
    render_frames = _render_moving_camera if move_camera else _render_fixed_camera
    for index, layout_name in enumerate(tqdm(layout_names, unit="scene", disable=None)):
        rng = np.random.default_rng([seed, index])
        tracer = Tracer(_LAYOUT_SAMPLERS[layout_name](rng, texture_images), size)
        render_frames(tracer, scene_directories[index], frame_count, rng, texture_images)
