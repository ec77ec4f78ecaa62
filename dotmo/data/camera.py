"""Photometric augmentation: haze, uneven light, defocus, sensor noise and JPEG output."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from dotmo.data.noise import add_sensor_noise


def sample_smooth_field(shape: tuple[int, ...], cell_count: int, rng: Generator) -> np.ndarray:
    """Return a random field of `shape`, upsampled from `cell_count` × `cell_count` standard normal values."""
    grid = rng.standard_normal((cell_count, cell_count), dtype=np.float32)
    return cv2.resize(grid, shape[::-1], interpolation=cv2.INTER_CUBIC)


def sample_log_uniform(bounds: Sequence[float], rng: Generator) -> float:
    """Return a log-uniform sample from `bounds`, which is (low, high)."""
    return math.exp(rng.uniform(math.log(bounds[0]), math.log(bounds[1])))


def _sample_grain(shape: tuple[int, ...], rng: Generator) -> np.ndarray:
    """Return noise of unit variance, spatially correlated as after demosaicing and denoising."""
    noise = cv2.GaussianBlur(rng.standard_normal(shape, dtype=np.float32), (0, 0), rng.uniform(0.2, 0.8))
    return noise / noise.std()


def fill_blank(luminance: np.ndarray, blank: np.ndarray, rng: Generator) -> np.ndarray:
    """Replace part of an image by a clear sky or a black backdrop, which has only smooth light and noise.

    Args:
        luminance: (H, W) normalized luminance.
        blank: (H, W) opacity of the replacement, in [0, 1].
        rng: Source of randomness.

    Returns:
        (H, W) normalized luminance.
    """
    is_dark = rng.random() < 0.45
    brightness = sample_log_uniform((0.005, 0.3), rng) if is_dark else sample_log_uniform((0.5, 8), rng)
    noise = sample_log_uniform((0.02, 0.6), rng) if is_dark else sample_log_uniform((0.004, 0.05), rng)
    background = brightness * np.exp(rng.uniform(0, 0.25) * sample_smooth_field(blank.shape, 2, rng))
    filled = luminance + blank * ((background * (1 + noise * _sample_grain(blank.shape, rng))).clip(0) - luminance)
    # In a mostly black image, the black area determines the reference luminance.
    return filled / brightness ** rng.uniform(0, 1) if is_dark and rng.random() < 0.5 else filled


def simulate_jpeg_output(luminance: np.ndarray, rng: Generator) -> np.ndarray:
    """Apply a random exposure, tone curve, sharpening and JPEG compression, then linearize with gamma 2.2."""
    white = sample_log_uniform((3, 25), rng) * max(1, float(np.quantile(luminance[::8, ::8], 0.7)) / 2)
    encoded = (luminance / white).clip(0, 1) ** (1 / rng.uniform(1.7, 2.6))
    encoded += rng.uniform(-0.3, 0.6) * encoded * (1 - encoded) * (2 * encoded - 1)
    if rng.random() < 0.4:
        encoded += rng.uniform(0.2, 1) * (encoded - cv2.GaussianBlur(encoded, (0, 0), rng.uniform(0.7, 1.5)))
    encoded = (255 * encoded.clip(0, 1)).round().astype(np.uint8)
    jpeg = cv2.imencode(".jpg", encoded, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(65, 98))])[1]
    return white * (cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE) / np.float32(255)) ** 2.2


def degrade_image(luminance: np.ndarray, max_noise: float, rng: Generator) -> np.ndarray:
    """Add sensor noise and a random mix of uneven light, haze, defocus and JPEG output.

    Args:
        luminance: (H, W) normalized luminance.
        max_noise: Upper bound of the noise's standard deviation, relative to the median luminance.
        rng: Source of randomness.

    Returns:
        (H, W) float32 luminance with a random exposure.
    """
    if rng.random() < 0.4:
        luminance = luminance * np.exp(
            rng.uniform(0, 0.6) * sample_smooth_field(luminance.shape, int(rng.integers(2, 7)), rng)
        )
    if rng.random() < 0.15:
        haze = (rng.uniform(0, 0.5) + 0.15 * sample_smooth_field(luminance.shape, 3, rng)).clip(0, 0.8)
        luminance = luminance * (1 - haze) + haze
    if rng.random() < 0.25:
        luminance = cv2.GaussianBlur(luminance, (0, 0), rng.uniform(0.4, 1.1))
    luminance = add_sensor_noise(luminance, sample_log_uniform((max_noise / 12, max_noise), rng), rng)
    if rng.random() < 0.6:
        luminance = simulate_jpeg_output(luminance, rng)
    return (luminance * rng.lognormal(0, 0.25)).astype(np.float32)
