"""Descriptors that assign a code to each pixel of a patch, and pool histograms of the codes over regions."""

import math
from collections.abc import Callable
from itertools import combinations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dotmo.features.keypoints import to_affine_frames
from dotmo.features.opencv import Keypoints
from dotmo.features.patches import extract_patches
from dotmo.filters import blur, central_differences


def describe_with_histograms(
    image: np.ndarray,
    keypoints: Keypoints,
    detector: str,
    compute_histograms: Callable[[Tensor], Tensor],
    patch_size: int,
    patch_radius: float,
) -> tuple[Keypoints, np.ndarray]:
    """Describe keypoints by the histograms of their patches.

    Args:
        image: uint8 (H, W) image.
        keypoints: N oriented keypoints.
        detector: Unused. It is part of the signature of all descriptors.
        compute_histograms: Maps (N, 1, patch_size, patch_size) patches to (N, D), as `compute_gloh` does.
        patch_size: Side length of a patch, in samples.
        patch_radius: Half of the side length, in units of the keypoint's sigma.

    Returns:
        `keypoints`, and their L2-normalized (N, D) descriptors.
    """
    patches = extract_patches(image, to_affine_frames(keypoints), patch_size, patch_radius)
    return keypoints, torch.cat([F.normalize(compute_histograms(batch)) for batch in patches.split(256)]).numpy()


def _make_complex_grid(size: int) -> Tensor:
    """Return each pixel's offset from the center as x + iy, in row-major order."""
    offsets = torch.arange(size) - (size - 1) / 2
    return (offsets + 1j * offsets[:, None]).flatten()


def _sample_bilinear(patches: Tensor, positions: Tensor) -> Tensor:
    """Return the (N, *positions.shape) values at complex offsets from the patch center."""
    grid = torch.view_as_real(positions).reshape(1, 1, -1, 2) * 2 / patches.shape[-1]
    return F.grid_sample(patches.transpose(0, 1), grid, align_corners=False).view(len(patches), *positions.shape)


def _make_roots_of_unity(count: int) -> Tensor:
    return torch.exp(2j * math.pi * torch.arange(count) / count)


def _compute_circular_bin_weights(position: Tensor, bin_count: int) -> Tensor:
    """Return (..., bin_count) linear interpolation weights. The last bin is adjacent to the first."""
    lower_bin = position.floor()
    weights = torch.stack([1 - (position - lower_bin), position - lower_bin], -1)
    bin_indices = (lower_bin.long()[..., None] + torch.arange(2)) % bin_count
    return position.new_zeros(*position.shape, bin_count).scatter_(-1, bin_indices, weights)


def compute_gloh(patches: Tensor) -> Tensor:
    """Compute GLOH (Mikolajczyk and Schmid 2005), before its PCA.

    Args:
        patches: (N, 1, S, S).

    Returns:
        (N, 272): 16 gradient orientations in each of 17 regions, which are a disk and two rings of 8 sectors.
    """
    grid = _make_complex_grid(patches.shape[-1]) * 30 / patches.shape[-1]
    # The paper's radii are 6, 11 and 15. As in SIFT, a pixel near a boundary contributes to both regions.
    disk_weights = ((torch.tensor([6, 11, 15]) - grid.abs()[:, None]) / 4 + 0.5).clamp(0, 1)
    sector_weights = _compute_circular_bin_weights(grid.angle() * 8 / (2 * math.pi), 8)
    ring_weights = (disk_weights.diff()[..., None] * sector_weights[:, None]).flatten(1)
    region_weights = torch.cat([disk_weights[:, :1], ring_weights], 1)
    dx, dy = (gradient.flatten(1) for gradient in central_differences(patches))
    orientation_weights = _compute_circular_bin_weights(torch.atan2(dy, dx) * 16 / (2 * math.pi), 16)
    votes = orientation_weights * torch.hypot(dx, dy)[..., None]
    return F.normalize((region_weights.T @ votes).flatten(1)).clamp_max(0.2)


def compute_liop(patches: Tensor) -> Tensor:
    """Compute local intensity order patterns (Wang, Fan and Wu 2011).

    Args:
        patches: (N, 1, S, S).

    Returns:
        (N, 144): weighted counts of the 24 orderings of 4 neighbors, in 6 regions of ascending intensity.
    """
    patch_size = patches.shape[-1]
    neighbor_radius = 6
    grid = _make_complex_grid(patch_size)
    is_inside = grid.abs() <= (patch_size - 1) / 2 - neighbor_radius
    patches = blur(patches, 1.2)
    centers = patches.flatten(1)[:, is_inside]
    # The first neighbor lies radially outward, which makes each pixel's ordering rotation invariant.
    neighbor_offsets = neighbor_radius * _make_roots_of_unity(4)[:, None] * torch.exp(1j * grid[is_inside].angle())
    neighbors = _sample_bilinear(patches, grid[is_inside] + neighbor_offsets)
    min_difference = 5 / 255 * (centers.amax(1) - centers.amin(1))[:, None]
    codes = torch.zeros_like(centers, dtype=torch.long)
    weights = torch.ones_like(centers)
    for i, j in combinations(range(4), 2):
        difference = neighbors[:, i] - neighbors[:, j]
        codes += (difference > 0) * math.factorial(3 - i)  # The Lehmer code enumerates the 24 permutations.
        weights += difference.abs() > min_difference
    region_indices = centers.argsort(1).argsort(1) * 6 // centers.shape[1]
    return patches.new_zeros(len(patches), 144).scatter_add_(1, 24 * region_indices + codes, weights)


def compute_lbp(patches: Tensor) -> Tensor:
    """Compute uniform local binary patterns (Ojala et al. 2002) of 8 neighbors at a radius of 2 pixels.

    Args:
        patches: (N, 1, S, S).

    Returns:
        (N, 944): in each of 4×4 cells, the count of all non-uniform patterns and those of the 58 uniform ones.
    """
    radius = 2
    bit_values = 2 ** torch.arange(8)
    patterns = (torch.arange(256)[:, None] & bit_values) > 0
    is_uniform = (patterns != patterns.roll(1, 1)).sum(1) <= 2
    pattern_labels = is_uniform.cumsum(0) * is_uniform
    inner_size = patches.shape[-1] - 2 * radius
    centers = patches[..., radius:-radius, radius:-radius].flatten(2)
    neighbors = _sample_bilinear(patches, _make_complex_grid(inner_size) + radius * _make_roots_of_unity(8)[:, None])
    # The tolerance keeps interpolation round-off from creating patterns in flat areas.
    is_brighter = neighbors >= centers - 1e-5
    codes = pattern_labels[(is_brighter * bit_values[:, None]).sum(1)]
    cell_coordinates = torch.arange(inner_size) * 4 // inner_size
    cell_indices = (4 * cell_coordinates[:, None] + cell_coordinates).flatten()
    histograms = patches.new_zeros(len(patches), 944)
    return histograms.scatter_add_(1, 59 * cell_indices + codes, torch.ones_like(centers[:, 0]))
