"""PCA and ZCA projections of real-valued descriptors, fitted on training images."""

from dataclasses import dataclass

import numpy as np


def normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Scale each row of an (N, D) array to unit L2 norm, as float32."""
    return (rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-12)).astype(np.float32)


def apply_power_law(rows: np.ndarray, power: float) -> np.ndarray:
    """Raise the magnitudes to `power`, keep the signs and normalize. A power of 0.5 converts SIFT to RootSIFT."""
    return normalize_rows(np.sign(rows) * np.abs(rows) ** power)


@dataclass
class Projection:
    """An affine map of L2-normalized descriptors, followed by `apply_power_law`."""

    mean: np.ndarray  # (D,)
    matrix: np.ndarray  # (D, output dimensions)
    power: float

    def __call__(self, descriptors: np.ndarray) -> np.ndarray:
        return apply_power_law((normalize_rows(descriptors) - self.mean) @ self.matrix, self.power)


def _compute_principal_axes(descriptors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean, the variances in descending order, and the corresponding axes as columns."""
    rows = normalize_rows(descriptors)
    variances, axes = np.linalg.eigh(np.cov(rows.T))
    return rows.mean(0), variances[::-1], axes[:, ::-1]


def fit_pca(descriptors: np.ndarray, dimensions: int, power: float = 1.0) -> Projection:
    """Fit a PCA without whitening.

    Args:
        descriptors: (N, D) training descriptors.
        dimensions: Number of principal components to keep.
        power: Exponent of the power law after the projection.

    Returns:
        A projection from D to `dimensions` values.
    """
    mean, _, axes = _compute_principal_axes(descriptors)
    return Projection(mean, axes[:, :dimensions], power)


def fit_zca(descriptors: np.ndarray, variance_fraction: float = 0.7, power: float = 0.5) -> Projection:
    """Fit a regularized ZCA whitening.

    Args:
        descriptors: (N, D) training descriptors.
        variance_fraction: The leading axes that explain this fraction of the variance are whitened. The others are
            mostly noise, and get the gain of the last whitened axis.
        power: Exponent of the power law after the projection.

    Returns:
        A projection from D to D values.
    """
    mean, variances, axes = _compute_principal_axes(descriptors)
    cutoff_index = int(np.searchsorted(variances.cumsum(), variance_fraction * variances.sum()))
    min_variance = variances[min(cutoff_index, len(variances) - 1)] + 1e-12
    return Projection(mean, axes / np.sqrt(variances.clip(min_variance)) @ axes.T, power)
