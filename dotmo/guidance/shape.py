"""What a SIFT keypoint would find at each pixel, in measures that have no direction.

The formulas are plain arithmetic, so that torch runs them on whole planes, and numba and Triton, which are
several times faster, on a few pixels at a time.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dotmo import cpu, cuda
from dotmo.cpu.blur import filter_planes
from dotmo.cpu.lanes import LANES, read, read_each, write
from dotmo.cpu.vectors import aligned_empty, in_float32, kernel, step
from dotmo.filters import blur, blur_radius, central_differences, cpu_taps

HARMONICS = 7
MEASURES = 16
WIDEST_ON_CUDA = 24  # The radius of a window, which has to fit a tile.


def sqrt(values: Tensor) -> Tensor:
    """Square root whose gradient at 0 is 0 instead of infinite. The kernels substitute their own."""
    return (values.where(values > 0, 0) if values.requires_grad else values).sqrt()


def harmonics(dx: Any, dy: Any) -> tuple[Any, ...]:
    """One gradient's share of harmonics 0 to 3 of the orientation histogram."""
    length = sqrt(dx * dx + dy * dy + 1e-5)
    cos, sin = dx / length, dy / length
    x2, y2 = dx * cos - dy * sin, 2.0 * dx * sin
    return length, dx, dy, x2, y2, x2 * cos - y2 * sin, y2 * cos + x2 * sin


def measures(own: Any, window: Any, xx: Any, xy: Any, yy: Any) -> tuple[Any, ...]:
    """From a pixel's harmonics, their means in a window and the Hessian. Each spans about -1 to 1."""
    unit = 1.0 / (window[0] + 0.002)
    x1, y1, x2, y2 = window[1] * unit, window[2] * unit, window[3] * unit, window[4] * unit
    x3, y3 = window[5] * unit, window[6] * unit
    doubled_x, doubled_y = x1 * x1 - y1 * y1, 2.0 * x1 * y1
    blob, ridge_x, ridge_y = (xx + yy) * unit, (xx - yy) * unit, 2.0 * xy * unit
    return (
        7.0 * sqrt(sqrt(window[0] + 0.002)) - 3.2,
        # How steady the histogram's peak is.
        3.0 * sqrt(x1 * x1 + y1 * y1) - 1.0,
        3.0 * sqrt(x2 * x2 + y2 * y2) - 1.0,
        4.0 * sqrt(x3 * x3 + y3 * y3) - 1.0,
        6.0 * (doubled_x * x2 + doubled_y * y2),
        # Blob, ridge or saddle.
        0.7 * blob,
        abs(blob) - 1.0,
        sqrt(ridge_x * ridge_x + ridge_y * ridge_y) - 1.0,
        2.0 * (xx * yy - xy * xy) / (xx * xx + yy * yy + 2.0 * xy * xy + 1e-5),
        (ridge_x * own[3] + ridge_y * own[4]) / own[0],
        2.0 * (ridge_x * x2 + ridge_y * y2),
        2.0 * (ridge_x * doubled_x + ridge_y * doubled_y),
        # Whether this pixel votes for the peak or for a rival.
        2.0 * own[0] * unit - 2.0,
        2.0 * (own[1] * x1 + own[2] * y1) * unit - 0.5,
        2.0 * (own[3] * x2 + own[4] * y2) * unit - 0.5,
        3.0 * (own[5] * x3 + own[6] * y3) * unit,
    )


_pixel_harmonics, _pixel_measures = in_float32(harmonics), in_float32(measures)


@step
def _slopes(planes: Any, index: int, y: int, x: int, scale: float) -> Any:
    """Central, with the border repeated."""
    across = read(planes, (index, y, x + 1)) - read(planes, (index, y, x - 1))
    down = read(planes, (index, min(y + 1, planes.shape[1] - 1), x)) - read(planes, (index, max(y - 1, 0), x))
    return across * (scale / 2), down * (scale / 2)


@kernel
def _fill_harmonics(image: Any, scale: float, top: int, out: Any) -> None:
    for y in range(out.shape[1]):
        for x in range(0, out.shape[2], LANES):
            dx, dy = _slopes(image, 0, top + y, x, scale)
            write(out, (0, y, x), _pixel_harmonics(dx, dy))


def harmonics_of_rows(image: np.ndarray, scale: float, window: float, first: int, last: int) -> Any:
    """What `measures_at` needs for those rows of (1, H, W): the pixels' own harmonics and their means in the window."""
    first, last, margin = max(first, 0), min(last, image.shape[1]), blur_radius(window)
    top = max(first - margin, 0)
    own = aligned_empty(HARMONICS, min(last + margin, image.shape[1]) - top, image.shape[2])
    _fill_harmonics(np.ascontiguousarray(image), float(scale), top, own)
    return own, top, filter_planes(own, cpu_taps(window), slice(first - top, last - top)), first, float(scale)


@step
def measures_at(rows: Any, y: int, x: int) -> Any:
    own, top, means, first, scale = rows
    (xx, xy), (_, yy) = _slopes(own, 1, y - top, x, scale), _slopes(own, 2, y - top, x, scale)
    pixel, window = read_each(own, (0, y - top, x), HARMONICS), read_each(means, (0, y - first, x), HARMONICS)
    return _pixel_measures(pixel, window, xx, xy, yy)


@kernel
def _fill_measures(rows: Any, out: Any) -> None:
    for y in range(out.shape[1]):
        for x in range(0, out.shape[2], LANES):
            write(out, (0, y, x), measures_at(rows, y, x))


def shape_with_torch(image: Tensor, scale: float, window: float) -> Tensor:
    dx, dy = central_differences(image * scale)
    (xx, xy), (_, yy) = central_differences(dx * scale), central_differences(dy * scale)
    own = harmonics(dx, dy)
    return torch.stack(measures(own, blur(torch.cat(own, 1), window).split(1, 1), xx, xy, yy), -1)[:, 0]


def keypoint_shape(image: Tensor, scale: float, window: float) -> Tensor:
    """(B, 1, H, W) to (B, H, W, 16). `scale` and `window` are the keypoint's sigmas."""
    if image.requires_grad:  # The kernels have no backward pass.
        return shape_with_torch(image, scale, window)
    image = image.contiguous()
    if cpu.is_eager() and cuda.takes(image) and blur_radius(window) <= WIDEST_ON_CUDA:
        from dotmo.guidance.cuda_shape import shape_with_triton

        return shape_with_triton(image, scale, window)
    if not (cpu.takes(image) and image.dtype == torch.float32):
        return shape_with_torch(image, scale, window)
    result = image.new_empty(len(image), MEASURES, *image.shape[2:])
    for plane, out in zip(image.numpy(), result.numpy()):
        _fill_measures(harmonics_of_rows(plane, scale, window, 0, plane.shape[1]), out)
    return result.movedim(1, 3).contiguous()
