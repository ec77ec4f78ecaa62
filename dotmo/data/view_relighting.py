"""Synthetic changes of lighting for one view, which need no geometry."""

import math

import cv2
import numpy as np
from numpy.random import Generator

from dotmo.data.camera import sample_log_uniform, sample_smooth_field
from dotmo.data.relight import ImageCollection

LOG_FLOOR = np.float32(0.02)


def _shade_relief(log: np.ndarray, rng: Generator) -> np.ndarray:
    """Treat log luminance as a height map, and light it from a random side."""
    sigma = sample_log_uniform((0.7, 3), rng)
    heights = cv2.GaussianBlur(log, (0, 0), sigma)
    azimuth = rng.uniform(0, math.tau)
    slopes = math.cos(azimuth) * cv2.Sobel(heights, -1, 1, 0) + math.sin(azimuth) * cv2.Sobel(heights, -1, 0, 1)
    strength = rng.uniform(0.05, 0.3) * sigma * (1 + 0.5 * sample_smooth_field(log.shape, 4, rng))
    return log + (strength * slopes).clip(-1, 1)


def _apply_local_tone_curve(log: np.ndarray, rng: Generator) -> np.ndarray:
    """Change the brightness of each band of tones separately, as a new light does to different materials."""
    tones = cv2.GaussianBlur(log, (0, 0), 1.0)
    frequency = rng.uniform(1, 3)
    phases = frequency * tones + 2 * sample_smooth_field(log.shape, 4, rng)
    return log + rng.uniform(0.3, 1.1) / frequency * np.sin(phases)


def _light_windows(log: np.ndarray, rng: Generator) -> np.ndarray:
    """Brighten some of the regions that are darker than their surroundings."""
    smooth = cv2.GaussianBlur(log, (0, 0), 1.2)
    darkness = (4 * (cv2.blur(log, (41, 41)) - smooth - rng.uniform(0.3, 0.8))).clip(0, 1)
    is_lit = (4 * sample_smooth_field(log.shape, int(rng.integers(6, 16)), rng) - 1).clip(0, 1)
    return log + rng.uniform(1.5, 3.5) * darkness * is_lit


def _render_lamps(shape: tuple[int, ...], rng: Generator) -> np.ndarray:
    """Return the luminance of a few point lights with glare."""
    y, x = (np.arange(side, dtype=np.float32) for side in shape)
    light = np.zeros(shape, np.float32)
    for _ in range(rng.integers(1, 5)):
        radius = sample_log_uniform((1, 5), rng)
        falloff = 1 + ((x - rng.uniform(0, len(x))) ** 2 + (y[:, None] - rng.uniform(0, len(y))) ** 2) / radius**2
        light += sample_log_uniform((5, 60), rng) / (falloff * np.sqrt(falloff))
    return light


def relight_view(luminance: np.ndarray, photos: ImageCollection | None, rng: Generator) -> np.ndarray:
    """Apply a random mix of shading, tone changes, cast shadows, lit windows and lamps.

    Args:
        luminance: (H, W) normalized luminance.
        photos: Images whose shapes cast the shadows. Without them, the view's own shapes do.
        rng: Source of randomness.

    Returns:
        (H, W) float32 luminance on the same pixel grid.
    """
    log = np.log(luminance + LOG_FLOOR)
    if rng.random() < 0.6:
        log = _shade_relief(log, rng)
    if rng.random() < 0.5:
        log = _apply_local_tone_curve(log, rng)
    if is_night := rng.random() < 0.2:
        log = _light_windows(log, rng)
    relit = (np.exp(log) - LOG_FLOOR).clip(0)
    if rng.random() < 0.4:
        sunlight = sample_log_uniform((1.5, 6), rng)
        relit *= (1 + (sunlight - 1) * (photos or ImageCollection([luminance])).cast_shadows(log, rng)) / math.sqrt(
            sunlight
        )
    if is_night:
        relit += _render_lamps(log.shape, rng)
    return relit
