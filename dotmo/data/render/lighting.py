"""Random lighting conditions for a layout, from noon to night."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from dotmo.data.render import textures
from dotmo.data.render.layout import Layout

LIGHTING_NAMES = ("day", "night", "evening", "spot", "overcast")
MEAN_SKY_RADIANCE = {"day": 10.0, "night": 2e-3, "evening": 1.5, "spot": 6e-3, "overcast": 6.0}
SENSOR_NOISE = {"day": 0.01, "night": 0.04, "evening": 0.02, "spot": 0.03, "overcast": 0.015}


@dataclass
class Lighting:
    """The light sources and the noise level of a frame.

    Attributes:
        sky: Equirectangular (H, W, 3) radiance.
        emitters: Mitsuba emitter dictionaries. A spot light has `origin` and `target` instead of a transform.
        window_radiance: (N,) emitted radiance of each of the layout's windows.
        noise: Strength of the simulated sensor noise.
    """

    sky: np.ndarray
    emitters: list[dict[str, Any]]
    window_radiance: np.ndarray
    noise: float


def make_rgb_spectrum(rgb: np.ndarray) -> dict[str, Any]:
    """Return the Mitsuba dictionary for a (3,) linear RGB value."""
    return {"type": "rgb", "value": rgb.tolist()}


def _sample_warm_tint(rng: Generator, strength: float) -> np.ndarray:
    return np.exp(np.array([0.5, 0, -1.0]) * rng.uniform(0.2, 1) * strength)


def _sample_sun(rng: Generator, is_evening: bool) -> dict[str, Any]:
    elevation = np.radians(rng.uniform(6, 20) if is_evening else rng.uniform(25, 55))
    azimuth = np.radians(rng.choice([-1, 1]) * rng.uniform(25, 100))
    sun_vector = np.array([np.sin(azimuth), np.tan(elevation), np.cos(azimuth)])
    magnitude = (40 if is_evening else 200) * rng.uniform(0.6, 1.6)
    irradiance = magnitude * _sample_warm_tint(rng, 1.0 if is_evening else 0.2)
    direction = (-sun_vector / np.linalg.norm(sun_vector)).tolist()
    return {"type": "directional", "direction": direction, "irradiance": make_rgb_spectrum(irradiance)}


def _sample_lamp(rng: Generator, layout: Layout, is_spot: bool) -> dict[str, Any]:
    position = rng.uniform(*np.array(layout.lamp_bounds))
    magnitude = (1.5 if layout.is_indoor else 15) * rng.lognormal(0, 0.7)
    intensity = make_rgb_spectrum(magnitude * _sample_warm_tint(rng, 1.0))
    if not is_spot:
        return {"type": "point", "position": position.tolist(), "intensity": intensity}
    position[2] += 2.5  # A spot light is farther from the scene, so that its cone covers a visible area.
    target = layout.target + rng.normal(0, 0.7 if layout.is_indoor else 3, 3)
    return {
        "type": "spot",
        "cutoff_angle": rng.uniform(30, 55),
        "intensity": intensity,
        "origin": position.tolist(),
        "target": target.tolist(),
    }


def sample_lighting(name: str, layout: Layout, rng: Generator, texture_images: Sequence[np.ndarray]) -> Lighting:
    """Sample the light sources for one lighting condition.

    Args:
        name: One of LIGHTING_NAMES.
        layout: Scene to illuminate.
        rng: Random number generator.
        texture_images: Linear (H, W, 3) images to crop skies from. May be empty.

    Returns:
        The sky, sun or lamps, and emissive windows.
    """
    emitters = []
    if name in ("day", "evening"):
        emitters = [_sample_sun(rng, is_evening=name == "evening")]
    elif name in ("night", "spot"):
        emitters = [_sample_lamp(rng, layout, is_spot=False), _sample_lamp(rng, layout, is_spot=name == "spot")]
    window_count = len(layout.windows)
    is_emissive = rng.random(window_count) < (0.3 if name == "night" else 0)
    window_radiance = is_emissive * rng.lognormal(-1.5, 1, window_count)
    sky = MEAN_SKY_RADIANCE[name] * textures.sample_sky(rng, texture_images)
    return Lighting(sky, emitters, window_radiance, SENSOR_NOISE[name])
