"""`keypoint_shape` on CUDA. Only the window's means pass through memory, in half precision."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from dotmo.cuda.blur import TILE, band_matrices, band_matrix, count_tiles, mirrored, own_tile
from dotmo.cuda.tools import Value, for_triton, kernel, launch, pixel_block, side_by_side
from dotmo.filters import blur_radius
from dotmo.guidance import shape

BLOCK = tl.constexpr(128)
HARMONICS, MEASURES = tl.constexpr(shape.HARMONICS), tl.constexpr(shape.MEASURES)
_harmonics, _measures = for_triton(shape.harmonics), for_triton(shape.measures)


@triton.jit
def _slopes(plane: Value, y: Value, x: Value, height: Value, width: Value, scale: Value) -> Value:
    """Central, with the border repeated."""
    row, column = plane + y * width, plane + x
    across = tl.load(row + tl.minimum(x + 1, width - 1)) - tl.load(row + tl.maximum(x - 1, 0))
    down = tl.load(column + tl.minimum(y + 1, height - 1) * width) - tl.load(column + tl.maximum(y - 1, 0) * width)
    return across * (scale / 2), down * (scale / 2)


@kernel
def _windows(
    images: Value, out: Value, height: Value, width: Value, scale: Value, radius: Value, matrices: Value
) -> None:
    image, y, x, inside = own_tile(height, width, TILE - 2 * radius)
    rows, columns = mirrored(y - radius, height)[:, None], mirrored(x - radius, width)[None, :]
    dx, dy = _slopes(images + image * height * width, rows, columns, height, width, scale)
    own, band = _harmonics(dx, dy), band_matrix(matrices, 0).to(tl.float16)
    for index in tl.static_range(HARMONICS):
        means = tl.dot(tl.dot(tl.trans(band), own[index].to(tl.float16)).to(tl.float16), band)
        plane = out + (image * HARMONICS + index) * height * width
        tl.store(plane + (y[:, None] * width + x[None, :]), means.to(tl.float16), inside)


def window_means(images: Tensor, scale: float, window: float) -> Tensor:
    """(B, 7, H, W) from contiguous (B, 1, H, W)."""
    radius, size = blur_radius(window), images.shape[2:]
    out = images.new_empty(len(images), shape.HARMONICS, *size, dtype=torch.float16)
    tiles = count_tiles(images, TILE.value - 2 * radius)
    launch(
        _windows, tiles, images, out, *size, float(scale), radius, band_matrices(window, radius, 1, out.device), warps=8
    )
    return out


@triton.jit
def measures_at(
    images: Value, means: Value, scale: Value, image: Value, y: Value, x: Value, height: Value, width: Value
) -> Value:
    """(N, 16) for N pixels of one image."""
    plane, window = images + image * height * width, ()
    for index in tl.static_range(HARMONICS):
        window += (tl.load(means + (image * HARMONICS + index) * height * width + (y * width + x)).to(tl.float32),)
    dx, dy = _slopes(plane, y, x, height, width, scale)
    right, _ = _slopes(plane, y, tl.minimum(x + 1, width - 1), height, width, scale)
    left, _ = _slopes(plane, y, tl.maximum(x - 1, 0), height, width, scale)
    dx_below, below = _slopes(plane, tl.minimum(y + 1, height - 1), x, height, width, scale)
    dx_above, above = _slopes(plane, tl.maximum(y - 1, 0), x, height, width, scale)
    xx, xy, yy = (right - left) * (scale / 2), (dx_below - dx_above) * (scale / 2), (below - above) * (scale / 2)
    return side_by_side(_measures(_harmonics(dx, dy), window, xx, xy, yy))


@kernel
def _fill_measures(images: Value, means: Value, out: Value, scale: Value, height: Value, width: Value) -> None:
    image, pixel, y, x = pixel_block(height, width, BLOCK)
    places = (image * height * width + pixel)[:, None] * MEASURES + tl.arange(0, MEASURES)[None, :]
    tl.store(out + places, measures_at(images, means, scale, image, y, x, height, width))


def count_blocks(images: Tensor) -> int:
    return len(images) * triton.cdiv(images.shape[-2] * images.shape[-1], BLOCK.value)


def shape_with_triton(images: Tensor, scale: float, window: float) -> Tensor:
    out, means = images.new_empty(len(images), *images.shape[2:], shape.MEASURES), window_means(images, scale, window)
    launch(_fill_measures, count_blocks(images), images, means, out, float(scale), *images.shape[2:])
    return out
