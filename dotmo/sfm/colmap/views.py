"""The registered images of a COLMAP model, as plain arrays."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np
import pycolmap

from dotmo.geometry.posed_view import RAY_GRID_SIDE, PosedView


def _convert_image(image: pycolmap.Image) -> PosedView:
    size = (image.camera.width, image.camera.height)
    nodes = np.stack(np.meshgrid(*(np.linspace(0, side, RAY_GRID_SIDE) for side in size)), 2)
    rays = np.nan_to_num(image.camera.cam_ray_from_img(nodes.reshape(-1, 2))).reshape(*nodes.shape[:2], 3)
    observations = image.get_observation_points2D()
    # COLMAP puts the center of the first pixel at (0.5, 0.5).
    points = np.array([point.xy for point in observations]).reshape(-1, 2) - 0.5
    point_ids = np.array([point.point3D_id for point in observations], np.int64)
    return PosedView(size, image.cam_from_world().matrix(), rays, points, point_ids)


def read_posed_views(model_directory: Path, stems: Sequence[str], max_view_count: int) -> dict[str, PosedView]:
    """Read registered images from a binary or text model.

    Args:
        model_directory: Directory with the model's cameras, images and points.
        stems: Image names without their suffixes. Those that the model has not registered are skipped.
        max_view_count: At most this many views are returned, the first in the order of `stems`.

    Returns:
        The views by stem.
    """
    model = pycolmap.Reconstruction(str(model_directory))
    images = {
        str(PurePosixPath(image.name).with_suffix("")): image for image in map(model.image, model.reg_image_ids())
    }
    return {stem: _convert_image(images[stem]) for stem in [stem for stem in stems if stem in images][:max_view_count]}
