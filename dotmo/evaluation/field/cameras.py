"""Ground-truth cameras in the file format of Strecha et al. 2008."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dotmo.errors import InputError
from dotmo.io.text import NumberSyntaxError, parse_number_rows

FORMAT_HINT = "write K (3 rows), the distortion, the rotation from camera to world (3 rows), the center and the size"


@dataclass(frozen=True)
class Camera:
    """A pinhole camera."""

    intrinsics: np.ndarray  # (3, 3) matrix K, with the first pixel's center at (0, 0)
    to_world: np.ndarray  # (3, 3) rotation from camera to world
    center: np.ndarray  # (3,), in world coordinates
    size: tuple[float, ...]  # Width and height, or empty if the file omits them.

    @property
    def from_world(self) -> np.ndarray:
        """The (3, 4) world-to-camera matrix, in COLMAP's axes."""
        return np.column_stack([self.to_world.T, -self.to_world.T @ self.center])

    def compute_fundamental_matrix(self, other: "Camera") -> np.ndarray:
        """Return the (3, 3) matrix F with x_otherᵀ F x_self = 0, which states that rays and baseline are coplanar."""
        x, y, z = other.center - self.center
        baseline_cross_product = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
        pixel_to_ray0, pixel_to_ray1 = (camera.to_world @ np.linalg.inv(camera.intrinsics) for camera in (self, other))
        return pixel_to_ray1.T @ baseline_cross_product @ pixel_to_ray0


def get_camera_path(image_path: Path) -> Path:
    return image_path.with_name(f"{image_path.name}.camera")


def read_camera(image_path: Path) -> Camera:
    """Read and validate the file `NAME.camera` beside the image `NAME`."""
    path = get_camera_path(image_path)
    if not path.is_file():
        raise InputError(f"{path}: missing; in a survey every image needs a camera file")
    try:
        numbers = np.array([number for row in parse_number_rows(path).values() for number in row])
    except NumberSyntaxError as error:
        raise InputError(f"{path}: not a camera ({error}); {FORMAT_HINT}") from None
    if len(numbers) not in (24, 26):
        raise InputError(f"{path}: not a camera ({len(numbers)} numbers, expected 24 or 26); {FORMAT_HINT}")
    rows = numbers[:24].reshape(8, 3)
    camera = Camera(rows[:3], rows[4:7], rows[7], tuple(numbers[24:].tolist()))
    if not camera.intrinsics.diagonal()[:2].all():
        raise InputError(f"{path}: a focal length in K is 0; {FORMAT_HINT}")
    if np.linalg.matrix_rank(camera.intrinsics) < 3:
        raise InputError(f"{path}: K is singular; {FORMAT_HINT}")
    if not np.allclose(camera.to_world @ camera.to_world.T, np.eye(3), atol=0.01):
        raise InputError(f"{path}: its rotation matrix is not orthonormal; {FORMAT_HINT}")
    if rows[3].any():
        raise InputError(f"{path}: distortion is not supported; undistort the images and write 0 0 0")
    return camera
