"""Fields that are sampled on a regular grid whose corner nodes are the centers of an image's corner pixels."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


def make_grid_nodes(image_size: tuple[int, int], stride: float) -> np.ndarray:
    """Return the (rows, columns, 2) pixel positions of nodes at most `stride` apart in a (width, height) image."""
    x, y = (np.linspace(0, side - 1, int(np.ceil((side - 1) / stride)) + 1) for side in image_size)
    return np.stack(np.meshgrid(x, y), 2)


def interpolate_fields(fields: Tensor, image_size: tuple[int, int], points: Tensor) -> Tensor:
    """Interpolate a batch of fields bilinearly. Points outside the image get the nearest border value.

    Args:
        fields: (B, C, rows, columns) values at the nodes of `make_grid_nodes`.
        image_size: (width, height) of the image in pixels.
        points: (B, N, 2) pixel positions.

    Returns:
        (B, N, C) values, differentiable in `points`.
    """
    grid = torch.stack([points[..., axis] * (2 / (side - 1)) - 1 for axis, side in enumerate(image_size)], 2)
    return F.grid_sample(fields, grid[:, None], "bilinear", "border", align_corners=True)[:, :, 0].mT


def interpolate_field(field: np.ndarray, image_size: tuple[int, int], points: np.ndarray) -> np.ndarray:
    """Interpolate one (rows, columns, C) field at (..., 2) pixel positions; return (..., C)."""
    fields = torch.from_numpy(field).movedim(2, 0)[None]
    batch = torch.from_numpy(points.reshape(1, -1, 2).astype(field.dtype))
    return interpolate_fields(fields, image_size, batch)[0].numpy().reshape(*points.shape[:-1], -1)


def is_inside_image(points: np.ndarray, image_size: tuple[int, int]) -> np.ndarray:
    """Return whether each of (..., 2) pixel positions lies on a pixel of a (width, height) image."""
    x, y = np.moveaxis(points, -1, 0)
    return (x >= -0.5) & (y >= -0.5) & (x <= image_size[0] - 0.5) & (y <= image_size[1] - 0.5)
