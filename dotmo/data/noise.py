"""A model of sensor noise."""

import numpy as np


def add_sensor_noise(rgb: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Add the shot and read noise of a merged exposure bracket.

    Args:
        rgb: (H, W) or (H, W, C) linear image.
        strength: Standard deviation of the noise at the median value, relative to that value.
        rng: Source of randomness.

    Returns:
        The noisy image, clipped at 0.
    """
    median = np.median(rgb[::4, ::4])
    # Highlights come from short exposures, so their relative noise approaches a constant.
    variance = strength**2 * (0.7 * median * rgb + 0.2 * median**2 + 0.1 * rgb**2)
    return (rgb + np.sqrt(variance) * rng.standard_normal(rgb.shape, dtype=np.float32)).clip(0)
