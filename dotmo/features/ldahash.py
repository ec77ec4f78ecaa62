"""LDAHash (Strecha, Bronstein, Bronstein and Fua 2012): binarization of a descriptor by learned projections."""

import numpy as np
import torch
from torch import Tensor

from dotmo.features.projection import normalize_rows

POSITIVE_WEIGHT = 10  # The paper's α


def binarize_descriptors(descriptors: np.ndarray, matrix: Tensor, thresholds: Tensor) -> np.ndarray:
    """Hash real-valued descriptors.

    Args:
        descriptors: (N, D).
        matrix: (D, B) projection from `fit_ldahash`.
        thresholds: (B,) thresholds from `fit_ldahash`.

    Returns:
        uint8 (N, B / 8) packed bits.
    """
    return np.packbits(normalize_rows(descriptors) @ matrix.numpy() > thresholds.numpy(), axis=1)


def _compute_mismatch_rates(values0: np.ndarray, values1: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return, for each threshold, the fraction of pairs whose two values it separates."""
    low = np.sort(np.minimum(values0, values1))
    high = np.sort(np.maximum(values0, values1))
    return (np.searchsorted(low, thresholds, "right") - np.searchsorted(high, thresholds, "right")) / len(low)


def fit_ldahash(
    descriptors0: np.ndarray, descriptors1: np.ndarray, bit_count: int, rng: np.random.Generator
) -> dict[str, Tensor]:
    """Fit the paper's DIF variant.

    Args:
        descriptors0: (N, D) descriptors of N points.
        descriptors1: (N, D) descriptors of the same points in another view.
        bit_count: Length of the hash, at most D.
        rng: Samples the negative pairs.

    Returns:
        `matrix`, (D, bit_count), and `thresholds`, (bit_count,).
    """
    anchors = normalize_rows(descriptors0)
    positives = normalize_rows(descriptors1)
    negatives = rng.permutation(positives)
    covariance_difference = POSITIVE_WEIGHT * np.cov((anchors - positives).T) - np.cov((anchors - negatives).T)
    matrix = np.linalg.eigh(covariance_difference)[1][:, :bit_count]
    thresholds = []
    for anchor, positive, negative in zip(*((rows @ matrix).T for rows in (anchors, positives, negatives))):
        candidates = np.quantile(anchor, np.linspace(0.01, 0.99, 99))
        true_negative_rates = _compute_mismatch_rates(anchor, negative, candidates)
        false_negative_rates = _compute_mismatch_rates(anchor, positive, candidates)
        thresholds.append(candidates[np.argmax(true_negative_rates - false_negative_rates)])
    return {"matrix": torch.tensor(matrix).float(), "thresholds": torch.tensor(thresholds).float()}
