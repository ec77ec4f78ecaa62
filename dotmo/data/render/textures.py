"""Random albedo and sky textures, procedural or cropped from images."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

TEXTURE_SIZE = 256
SKY_SHAPE = (384, 768)


def sample_fractal_noise(
    rng: Generator, persistence: float = 0.75, shape: tuple[int, int] = (TEXTURE_SIZE, TEXTURE_SIZE)
) -> np.ndarray:
    """Sample seven octaves of value noise.

    Args:
        rng: Random number generator.
        persistence: Amplitude of each octave relative to the next coarser one.
        shape: Output (H, W).

    Returns:
        Float32 (H, W) with zero mean and unit variance.
    """
    noise = np.zeros(shape, np.float32)
    for octave in range(1, 8):
        grid = rng.standard_normal((2**octave + 1,) * 2, dtype=np.float32)
        noise += persistence**octave * cv2.resize(grid, shape[::-1], interpolation=cv2.INTER_CUBIC)
    return (noise - noise.mean()) / noise.std()


def _sample_color(rng: Generator, saturation: float = 0.17) -> np.ndarray:
    return (rng.uniform(0.2, 0.8) ** 2 * np.exp(rng.normal(0, saturation, 3))).astype(np.float32)


def _sample_plaster(rng: Generator) -> np.ndarray:
    stain_factor = 1 - rng.uniform(0, 0.4) * (sample_fractal_noise(rng) > 1.3)
    color = _sample_color(rng, 0.15)
    grain_factor = np.exp(rng.uniform(0.03, 0.2) * sample_fractal_noise(rng, 0.9))
    return color * (stain_factor * grain_factor)[..., None]


def _sample_masonry(rng: Generator) -> np.ndarray:
    color = _sample_color(rng)
    mortar_color = color * rng.choice([0.4, 1.7])
    texture = np.full((TEXTURE_SIZE, TEXTURE_SIZE, 3), mortar_color, np.float32)
    brick_height = int(rng.integers(9, 28))
    for top in range(0, TEXTURE_SIZE, brick_height):
        left = 0
        while left < TEXTURE_SIZE:
            brick_width = int(brick_height * rng.uniform(1, 3.5))
            texture[top + 2 : top + brick_height, left + 2 : left + brick_width] = color * rng.lognormal(0, 0.25)
            left += brick_width
    return texture * np.exp(0.12 * sample_fractal_noise(rng, 0.9))[..., None]


def _sample_poster(rng: Generator) -> np.ndarray:
    """Draw random polygons and text."""
    canvas = np.full((TEXTURE_SIZE, TEXTURE_SIZE, 3), (255 * _sample_color(rng)).clip(0, 255), np.uint8)
    for _ in range(rng.integers(25, 70)):
        color = (255 * _sample_color(rng, 0.35)).clip(0, 255).tolist()
        position = rng.integers(0, TEXTURE_SIZE, 2)
        extent = 4 + rng.exponential(18)
        if rng.random() < 0.3:
            text = "".join(map(chr, rng.integers(ord("A"), ord("Z") + 1, rng.integers(2, 7))))
            cv2.putText(canvas, text, position.tolist(), cv2.FONT_HERSHEY_SIMPLEX, extent / 20, color, 2)
        else:
            vertices = position + rng.normal(0, extent, (rng.integers(3, 7), 2))
            cv2.fillPoly(canvas, [vertices.astype(np.int32)], color, cv2.LINE_AA)
    return canvas / 255 * np.exp(0.08 * sample_fractal_noise(rng))[..., None]


def _sample_image_crop(rng: Generator, image: np.ndarray) -> np.ndarray:
    """Crop a square from a linear image and compress its range to [0, 1]."""
    height, width = image.shape[:2]
    side = max(1, int(min(height, width) * rng.uniform(0.35, 0.7)))
    top = (height - side) // 2
    left = rng.integers(0, width - side + 1)
    crop = image[top : top + side, left : left + side]
    crop = cv2.resize(crop, (TEXTURE_SIZE, TEXTURE_SIZE), interpolation=cv2.INTER_AREA)
    return (crop / (crop + 2 * np.median(crop) + 1e-9)) ** 0.8


def sample_albedo(rng: Generator, texture_images: Sequence[np.ndarray], image_probability: float) -> np.ndarray:
    """Sample an albedo texture.

    Args:
        rng: Random number generator.
        texture_images: Linear (H, W, 3) images to crop from. May be empty.
        image_probability: Probability of an image crop or a poster, instead of masonry or plaster.

    Returns:
        Float32 (TEXTURE_SIZE, TEXTURE_SIZE, 3) in [0.015, 0.85].
    """
    if rng.random() >= image_probability:
        texture = _sample_masonry(rng) if rng.random() < 0.45 else _sample_plaster(rng)
    elif texture_images and rng.random() < 0.75:
        texture = _sample_image_crop(rng, texture_images[int(rng.integers(len(texture_images)))])
    else:
        texture = _sample_poster(rng)
    # Transposed, so that brick rows are horizontal on a cube's front face.
    return texture.transpose(1, 0, 2).clip(0.015, 0.85).astype(np.float32)


def sample_sky(rng: Generator, texture_images: Sequence[np.ndarray]) -> np.ndarray:
    """Sample an environment map without a sun, which is a separate emitter.

    Args:
        rng: Random number generator.
        texture_images: Linear (H, W, 3) images, whose top third may be used. May be empty.

    Returns:
        Equirectangular float32 (*SKY_SHAPE, 3) with mean 1.
    """
    if texture_images and rng.random() < 0.3:
        image = texture_images[int(rng.integers(len(texture_images)))]
        panorama = cv2.resize(image[: max(1, len(image) // 3)], SKY_SHAPE[::-1]) + 1e-9
        panorama = panorama.clip(0, 4 * np.median(panorama))
    else:
        cloud_cover = (rng.normal(0, 0.8) + sample_fractal_noise(rng, 0.85, SKY_SHAPE)).clip(0, 1.5)[..., None]
        panorama = np.array([0.45, 0.7, 1.2]) * (1 - cloud_cover / 1.5) + 1.3 * cloud_cover
    return (panorama / panorama.mean()).astype(np.float32)
