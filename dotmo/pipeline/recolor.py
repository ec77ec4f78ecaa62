"""Color output: the luminance of the tone-mapped image with the hue of the input."""

import numpy as np

from dotmo.io.color import encode_srgb
from dotmo.io.read import linearize
from dotmo.luminance import REC709

STRIP_PIXEL_COUNT = 2**20


def restore_color(gray: np.ndarray, rgb: np.ndarray) -> np.ndarray:
    """Apply the input's chromaticity to a tone-mapped image. Colors that would clip are desaturated at constant hue.

    Args:
        gray: Tone-mapped image, sRGB-encoded uint8 (H, W).
        rgb: Linear input image, (H, W, 1|3).

    Returns:
        An sRGB uint8 (H, W, 3) image with the luminance of `gray`.
    """
    output = np.empty((*gray.shape, 3), np.uint8)
    row_count = max(1, STRIP_PIXEL_COUNT // gray.shape[1])
    for top in range(0, len(gray), row_count):
        rows = slice(top, top + row_count)
        strip = np.nan_to_num(rgb[rows] * np.ones(3), posinf=1e30).clip(0) + 1e-60
        chroma = strip / (strip @ REC709)[..., None] - 1
        luma = linearize(gray[rows])[..., None]
        max_saturation = (1 - luma) / np.maximum(luma * chroma.max(2, keepdims=True), 1e-9)
        output[rows] = (255 * encode_srgb(luma * (1 + max_saturation.clip(0, 1) * chroma))).round().clip(0, 255)
    return output
