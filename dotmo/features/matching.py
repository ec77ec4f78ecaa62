"""Nearest-neighbor matching by Euclidean or Hamming distance."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

STOCK_RATIO = 0.8  # The threshold of Lowe's ratio test, and COLMAP's default.


@dataclass
class Matches:
    """The nearest neighbor of every query keypoint, in ascending order of distance ratio."""

    pairs: np.ndarray  # (N, 2) indices of the query and of its nearest neighbor
    ratios: np.ndarray  # (N,) distance to the nearest neighbor over that to the second nearest
    mutual: np.ndarray  # bool (N,): the query is also the nearest neighbor of its match

    @classmethod
    def create_empty(cls) -> Self:
        return cls(np.zeros((0, 2), int), np.zeros(0), np.zeros(0, bool))

    @property
    def accepted_pairs(self) -> np.ndarray:
        """The (K, 2) pairs that pass the ratio test at `STOCK_RATIO`."""
        return self.pairs[self.ratios < STOCK_RATIO]


def compute_location_ids(points: np.ndarray) -> np.ndarray:
    """Map (N, 2) points to (N,) pixel identifiers, so that keypoints that differ only in orientation count once."""
    return points.round() @ [1, 2**20]


def compute_distances(descriptors0: np.ndarray, descriptors1: np.ndarray) -> torch.Tensor:
    """Compute all pairwise distances.

    Args:
        descriptors0: (N, D) floats, or uint8 packed bits.
        descriptors1: (M, D) of the same dtype.

    Returns:
        (N, M) Euclidean distances for floats, and Hamming distances for uint8.
    """
    if descriptors0.dtype != np.uint8:
        return torch.cdist(torch.from_numpy(descriptors0), torch.from_numpy(descriptors1))
    signs0, signs1 = (
        torch.from_numpy(np.unpackbits(packed, axis=1)).float() * 2 - 1 for packed in (descriptors0, descriptors1)
    )
    return (signs0.shape[1] - signs0 @ signs1.T) / 2


def match_descriptors(descriptors0: np.ndarray, descriptors1: np.ndarray) -> Matches:
    """Find each query's nearest neighbor by brute force.

    Args:
        descriptors0: (N, D) queries: floats, or uint8 packed bits.
        descriptors1: (M, D) candidates of the same dtype.

    Returns:
        N unfiltered matches, or none if M is less than 2.
    """
    if len(descriptors0) < 1 or len(descriptors1) < 2:
        return Matches.create_empty()
    distances = compute_distances(descriptors0, descriptors1)
    neighbors = distances.topk(2, largest=False)
    nearest, second_nearest = neighbors.values.numpy().T
    nearest_indices = neighbors.indices[:, 0].numpy()
    ratios = np.divide(nearest, second_nearest, out=np.ones_like(nearest), where=second_nearest > 0)
    is_mutual = nearest <= distances.amin(0).numpy()[nearest_indices]
    order = np.argsort(ratios, kind="stable")
    return Matches(np.stack([order, nearest_indices[order]], 1), ratios[order], is_mutual[order])
