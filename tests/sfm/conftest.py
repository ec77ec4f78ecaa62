import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from dotmo.sfm.process import call_worker

WIDTH, HEIGHT = 240, 180
FOCAL_LENGTH = 240.0
# Fronto-parallel walls, the farthest first: depth, left edge, right edge and color.
WALLS = [(60, -70, 70, (1, 0.3, 0.3)), (42, -6, 9, (0.3, 0.3, 1))]


class SyntheticScene:
    """Two walls with noise textures, seen by five cameras that face north. Axes: east, down and north, in meters."""

    def __init__(self):
        self.camera_centers = np.array([[-16, 0, 0], [-8, -3, -9], [0, 2, 4], [8, -2, -10], [16, 1, 2.0]])
        self.intrinsics = np.array([[FOCAL_LENGTH, 0, (WIDTH - 1) / 2], [0, FOCAL_LENGTH, (HEIGHT - 1) / 2], [0, 0, 1]])
        self.rotations = [
            cv2.Rodrigues(np.array([y / 40, np.arctan2(x, 50 - z), 0]))[0] for x, y, z in self.camera_centers
        ]

    def render_view(self, index, seed=0):
        """Return a uint8 RGB image. Each `seed` gives different textures."""
        rng = np.random.default_rng(seed)
        view = np.zeros((HEIGHT, WIDTH, 3), np.float32)
        for depth, left, right, color in WALLS:
            noise = rng.normal(size=(500, 5 * (right - left)))
            albedo = 150 + 170 * cv2.GaussianBlur(noise, (0, 0), 2.2) + 400 * cv2.GaussianBlur(noise, (0, 0), 8)
            texture = np.float32(albedo.clip(0, 255)[..., None] * color)
            texture_to_world = np.array([[0.2, 0, left], [0, 0.2, -50], [0, 0, depth]])
            texture_to_ray = texture_to_world - np.outer(self.camera_centers[index], [0, 0, 1])
            homography = self.intrinsics @ self.rotations[index] @ texture_to_ray
            cv2.warpPerspective(texture, homography, (WIDTH, HEIGHT), view, cv2.INTER_CUBIC, cv2.BORDER_TRANSPARENT)
        return view.clip(0, 255).round().astype(np.uint8)

    def matches_view(self, path, index):
        """Compare an image file with a view, by hue and by gray values up to exposure."""
        images = (cv2.imread(str(path))[..., ::-1], self.render_view(index))
        gray_values = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).ravel() for image in images]
        is_red = [image[..., 0] > image[..., 2] for image in images]
        return np.corrcoef(gray_values)[0, 1] > 0.95 and (is_red[0] == is_red[1]).mean() > 0.9

    def format_strecha_camera(self, index):
        rows = [*self.intrinsics, np.zeros(3), *self.rotations[index].T, self.camera_centers[index]]
        return "\n".join(" ".join(map(str, row)) for row in rows)


@pytest.fixture(scope="session")
def scene():
    return SyntheticScene()


@pytest.fixture
def call_helper(monkeypatch):
    """Calls a function of `colmap_helpers.py` in a process of its own, as pycolmap requires."""
    if not importlib.util.find_spec("pycolmap"):
        pytest.skip("needs the colmap extra")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    return lambda name, *arguments: call_worker(f"colmap_helpers.{name}", *arguments, about="test", remedy="")


READ_MODEL_SCRIPT = """
import json, sys, pycolmap
model = pycolmap.Reconstruction(sys.argv[1])
print(json.dumps({
    "centers": {image.name: image.projection_center().tolist() for image in model.images.values()},
    "keypoints": {image.name: [point.xy.tolist() for point in image.points2D] for image in model.images.values()},
    "rotations": {image.name: image.cam_from_world().rotation.matrix().tolist() for image in model.images.values()},
    "focal_lengths": [camera.focal_length for camera in model.cameras.values()],
    "points": [[*point.xyz, *point.color.tolist()] for point in model.points3D.values()],
}))
"""


@pytest.fixture(scope="session")
def read_model():
    """Reads a model with pycolmap alone, as a downstream tool would."""

    def read_directory(directory):
        process = subprocess.run([sys.executable, "-c", READ_MODEL_SCRIPT, directory], capture_output=True)
        return json.loads(process.stdout)

    return read_directory
