"""Synthetic training scenes that use single images as albedo, on a real scene or on a relief under two lights."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from dotmo.data.camera import sample_log_uniform, sample_smooth_field
from dotmo.data.noise import add_sensor_noise


def _blur_image(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def sample_texture_noise(side: int, rng: Generator) -> np.ndarray:
    """Return a (`side`, `side`) multi-scale random albedo around 1.

    Unlike sensor noise, it is the same in both views and does not weaken at coarse scales.
    """
    log_albedo = np.zeros((side, side), np.float32)
    spectral_slope = rng.uniform(-0.15, 0.35)
    sparsity = rng.uniform(1, 2)
    for size in rng.uniform(1.3, 2.6) * 1.8 ** np.arange(6):
        octave = sample_smooth_field(log_albedo.shape, math.ceil(side / size), rng)
        log_albedo += float(size**spectral_slope) * np.sign(octave) * np.abs(octave) ** sparsity
    amplitude = np.exp(0.5 * sample_smooth_field(log_albedo.shape, 6, rng))
    return np.exp((sample_log_uniform((0.03, 0.25), rng) * amplitude * log_albedo / log_albedo.std()).clip(-2, 2))


class ImageCollection:
    """The (H, W) normalized luminance `images` of `data.photos`, and the synthetic scenes made from them."""

    def __init__(self, images: Sequence[np.ndarray]) -> None:
        self.images = images

    def sample_image(self, rng: Generator) -> np.ndarray:
        """Return the (H, W) normalized luminance of a random image."""
        return self.images[int(rng.integers(len(self.images)))]

    def sample_texture(self, shape: tuple[int, ...], rng: Generator) -> np.ndarray:
        """Return the zero-mean log luminance of a randomly rotated and upscaled crop of one image."""
        log = np.log(self.sample_image(rng) + np.float32(0.03))
        to_image = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), math.exp(rng.uniform(-0.5, 0)))
        to_image[:, 2] = np.array(log.shape[::-1]) * rng.uniform(0.3, 0.7, 2) - to_image[:, :2] @ shape[::-1] / 2
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        texture = cv2.warpAffine(log, to_image, shape[::-1], flags=flags, borderMode=cv2.BORDER_REFLECT_101)
        return texture - texture.mean()

    def apply_random_albedo(self, frames: Sequence[np.ndarray], rng: Generator) -> list[np.ndarray]:
        """Multiply aligned `frames` by one random albedo. They keep their real lighting but are harder to memorize."""
        albedo = np.exp(rng.uniform(0.1, 0.6) * self.sample_texture(frames[0].shape, rng))
        contrast = rng.uniform(0.6, 1.3)
        return [frame**contrast * albedo for frame in frames]

    def _sample_heights(self, log_albedo: np.ndarray, size: float, rng: Generator) -> np.ndarray:
        """Return a height map at a scale of `size` pixels: a random mix of `log_albedo`, another image and noise."""
        sources = (
            log_albedo,
            self.sample_texture(log_albedo.shape, rng),
            rng.standard_normal(log_albedo.shape, np.float32),
        )
        bands = [_blur_image(source, size) - _blur_image(source, 6 * size) for source in sources]
        mixed = sum(
            float(weight) * band / (band.std() + 1e-6) for weight, band in zip(rng.dirichlet([1, 1, 0.6]), bands)
        )
        return size * mixed * np.exp(rng.uniform(-1.5, 0.3) + 0.5 * sample_smooth_field(log_albedo.shape, 6, rng))

    def cast_shadows(self, log_albedo: np.ndarray, rng: Generator) -> np.ndarray:
        """Return the lit fraction of each pixel of the (H, W) `log_albedo`, with shadows from a random image."""
        height, width = log_albedo.shape
        shapes = _blur_image(self.sample_texture((height // 3, width // 3), rng), 1)
        shapes = cv2.resize(shapes, (width, height), interpolation=cv2.INTER_CUBIC) + 0.3 * _blur_image(log_albedo, 1)
        is_lit = shapes > np.quantile(shapes[::8, ::8], rng.uniform(0.2, 0.6))
        return _blur_image(is_lit.astype(np.float32), rng.uniform(0.7, 3))

    def render_relief_pair(self, side: int, rng: Generator) -> list[np.ndarray]:
        """Render two aligned (`side`, `side`) frames of a textured relief under different lights.

        On a flat surface, a model learns that all fine detail is albedo, and then fails on real relief.
        """
        log_albedo = self.sample_texture((side, side), rng)
        size = rng.uniform(0.7, 2)
        albedo = np.exp(rng.uniform(0.3, 1) * log_albedo)
        heights = self._sample_heights(log_albedo, size, rng)
        slope_x, slope_y = cv2.Sobel(heights, -1, 1, 0) / 8, cv2.Sobel(heights, -1, 0, 1) / 8
        sky_visibility = np.exp(0.3 / size * np.minimum(heights - _blur_image(heights, 3 * size), 0))
        frames = []
        for _ in range(2):
            azimuth = rng.uniform(0, math.tau)
            elevation = rng.uniform(0.3, 1.4)
            slope_along_light = slope_x * math.cos(azimuth) + slope_y * math.sin(azimuth)
            sun = (math.sin(elevation) - math.cos(elevation) * slope_along_light).clip(0) / np.sqrt(
                1 + slope_x**2 + slope_y**2
            )
            if rng.random() < 0.5:
                sun *= self.cast_shadows(log_albedo, rng)
            frame = _blur_image(
                albedo * (sun + math.exp(rng.uniform(-2.3, 0.3)) * sky_visibility), rng.uniform(0.3, 0.8)
            )
            frame /= np.exp(np.log(frame + 1e-4).mean())
            frames.append(add_sensor_noise(frame, math.exp(rng.uniform(-5.3, -3.6)), rng).astype(np.float32))
        return frames
