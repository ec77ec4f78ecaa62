"""Removal of a constant offset that no tag declares: a sensor's black level, or the baseline of a thermal image."""

import math

import torch
from torch import Tensor

from dotmo.io.measurements import subsample_pixels

CHUNK_PIXELS = 2**20
# A ratio of bright to dark values up to FULL_STRETCH_RATIO is stretched to TARGET_RATIO. The stretch fades out
# towards NO_STRETCH_RATIO, so that similar frames stay similar.
FULL_STRETCH_RATIO = 1.5
NO_STRETCH_RATIO = 2.0
TARGET_RATIO = 16.0


def remove_offset(pixels: Tensor) -> Tensor:
    """Subtract each channel's offset in place if the image is a low-amplitude signal on a large offset.

    The mapping is monotonic in each channel. On a GPU, the function does not synchronize with the host.

    Args:
        pixels: Linear float32 (H, W, C). Zeros count as missing data and remain zero.

    Returns:
        A boolean scalar tensor: whether an offset was subtracted.
    """
    samples = subsample_pixels(pixels).flatten(0, 1)
    samples = samples.where((samples > 0) & (samples < math.inf), math.nan)
    dark, bright = (samples.nanquantile(quantile, 0) for quantile in (0.01, 0.99))
    ratio = (bright / dark).max()
    has_offset = (ratio > 1) & (ratio < NO_STRETCH_RATIO)
    if pixels.is_cpu and not has_offset:
        return has_offset
    fade = ((ratio - FULL_STRETCH_RATIO) / (NO_STRETCH_RATIO - FULL_STRETCH_RATIO)).clamp(0, 1)
    stretched_ratio = TARGET_RATIO + fade * (NO_STRETCH_RATIO - TARGET_RATIO)
    floor = (bright - dark).mean() / (stretched_ratio - 1)
    for strip in pixels.split(max(1, CHUNK_PIXELS // pixels.shape[1])):
        signal = strip - dark
        # Darker values approach 0 asymptotically, so that a small cold object keeps its detail.
        shifted = torch.where(signal > 0, floor + signal, floor / (1 - signal / floor))
        strip.copy_(torch.where(has_offset & (strip > 0), shifted, strip))
    return has_offset
