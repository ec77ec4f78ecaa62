"""Detection of images whose values are not proportional to radiance, such as temperatures in degrees Celsius."""

import math
from typing import Any

import numpy as np

from dotmo.errors import InputError

SAMPLE_COUNT = 2**14


def subsample_pixels(pixels: Any) -> Any:
    """Return a strided view of about SAMPLE_COUNT pixels of an (H, W, C) array or tensor."""
    stride = math.ceil(math.sqrt(pixels.shape[0] * pixels.shape[1] / SAMPLE_COUNT))
    return pixels[::stride, ::stride]


def check_radiance_values(pixels: np.ndarray) -> None:
    """Raise an InputError if an (H, W, C) image is mostly negative.

    Noise around zero is accepted, and so is a single negative no-data value.
    """
    samples = subsample_pixels(pixels)
    samples = samples[np.isfinite(samples)]
    negatives = samples[samples < 0]
    is_mostly_negative = 2 * len(negatives) > np.count_nonzero(samples) and samples.sum(dtype=float) < 0
    if is_mostly_negative and (len(negatives) == len(samples) or negatives.min() < negatives.max()):
        raise InputError(
            "the pixel values are mostly negative, so they cannot be radiance; "
            "export positive values, such as kelvin instead of degrees Celsius"
        )
