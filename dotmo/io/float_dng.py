"""Floating-point DNG, as written by HDR merging tools. LibRaw alone would quantize it to 14 bits, losing shadows."""

import logging
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tifffile

from dotmo.errors import import_extra

_RAW_PHOTOMETRICS = (tifffile.PHOTOMETRIC.CFA, tifffile.PHOTOMETRIC.LINEAR_RAW)
# With this gamma, 16-bit quantization steps stay under 1% down to 28 stops below the brightest pixel.
_COMPANDING_GAMMA = 4
_UINT16_MAX = 65535

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # Otherwise it prints each malformed tag.


def _read_black_level(page: Any) -> float:
    tag = page.tags.get("BlackLevel")
    if tag is None:
        return 0.0
    values = np.ravel(tag.value)
    return float(np.mean(values[::2] / values[1::2] if tag.dtype == tifffile.DATATYPE.RATIONAL else values))


def read_float_dng(path: Path) -> np.ndarray | None:
    """Read the sensor values of a floating-point DNG.

    Args:
        path: DNG file.

    Returns:
        Float32 (H, W) mosaic or (H, W, 3) image with the black level subtracted, or None for an integer DNG.
    """
    with tifffile.TiffFile(path) as file:
        first_page = file.pages.first
        pages: list[Any] = [first_page, *(first_page.pages or ())]
        page = next((page for page in pages if page.photometric in _RAW_PHOTOMETRICS and not page.is_reduced), None)
        if page is None or page.sampleformat != tifffile.SAMPLEFORMAT.IEEEFP:
            return None
        if page.compression != tifffile.COMPRESSION.NONE:
            import_extra("imagecodecs", "raw", "a compressed floating-point DNG")
        return np.nan_to_num(page.asarray().astype(np.float32) - _read_black_level(page), posinf=0).clip(0)


def _demosaic(mosaic: np.ndarray, raw: Any, options: dict[str, Any]) -> np.ndarray:
    """Demosaic gamma-companded values with LibRaw, which supports every color filter array."""
    peak = float(mosaic.max()) or 1.0
    raw.raw_image_visible[:] = np.rint((mosaic / peak) ** (1 / _COMPANDING_GAMMA) * _UINT16_MAX)
    companded = raw.postprocess(no_auto_scale=True, user_black=0, user_cblack=[0] * 4, user_sat=_UINT16_MAX, **options)
    return (companded.astype(np.float32) / _UINT16_MAX) ** _COMPANDING_GAMMA * peak


def develop_float_dng(sensor_values: np.ndarray, raw: Any, options: dict[str, Any]) -> np.ndarray:
    """Apply the white balance and color matrix that LibRaw has read, and demosaic.

    Args:
        sensor_values: The result of `read_float_dng`.
        raw: The same file, opened by rawpy. Its sensor buffer is overwritten.
        options: Keyword arguments for `raw.postprocess`.

    Returns:
        Linear Rec. 709 float32 (H, W, 1|3), cropped to the sensor's active area.
    """
    sizes = raw.sizes
    active_area = sensor_values[sizes.top_margin :, sizes.left_margin :][: sizes.height, : sizes.width]
    white_balance = raw.camera_whitebalance if all(raw.camera_whitebalance[:3]) else raw.daylight_whitebalance
    gains = np.array(white_balance, np.float32)[[0, 1, 2, 1]] / white_balance[1]
    color_matrix = raw.color_matrix[:, :3]
    if raw.num_colors == 1:
        return np.atleast_3d(active_area)
    if active_area.ndim == 3:
        camera_rgb = active_area * gains[:3]
    else:
        camera_rgb = _demosaic(active_area * gains[raw.raw_colors_visible], raw, options)
    return cv2.transform(camera_rgb, color_matrix) if color_matrix.any() else camera_rgb
