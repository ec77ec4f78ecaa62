"""Fills the reference frame's highlights from darker frames and its shadows from brighter ones.

Pixels that the reference frame exposes well come from it alone, so they are not resampled and show no ghosting.
"""

import cv2
import numpy as np

from dotmo.luminance import REC709
from dotmo.pipeline.brackets.frames import CLIPPING_END, CLIPPING_START, MAX_CODE, BracketFrame
from dotmo.pipeline.brackets.response import CameraResponse

STRIP_PIXEL_COUNT = 2**19
HALO_ROW_COUNT = 12  # The radius of the filters in `_compute_static_weight`.
READ_NOISE = 0.002  # The fraction of white below which noise no longer decreases with the signal.
# As a frame's linear value rises over this range, the weight of the next brighter frame falls to 0.
WELL_EXPOSED_START = 0.06
WELL_EXPOSED_END = 0.2


def _apply_ramp(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return ((values - low) / (high - low)).clip(0, 1)


def _compute_luma(radiance: np.ndarray) -> np.ndarray:
    return cv2.transform(radiance, np.array([REC709 if radiance.shape[2] == 3 else (1.0,)]))


def _compute_clipping_weight(codes: np.ndarray, white_code: int) -> np.ndarray:
    """One clipped channel corrupts the others through the camera's color matrix, so the largest decides."""
    return _apply_ramp(np.maximum.reduce(cv2.split(codes)) / np.float32(white_code), CLIPPING_START, CLIPPING_END)


def _stabilize_variance(radiance: np.ndarray, response: CameraResponse, index: int) -> np.ndarray:
    """Return luminance, clipped where frame `index` clips, on a scale where frame `index - 1` has uniform noise."""
    max_radiance = response.lookup_table[-1] * response.gains[index]
    return np.sqrt(_compute_luma(np.minimum(radiance, max_radiance)) / response.gains[index - 1] + READ_NOISE)


def _estimate_noise(frames: list[BracketFrame], response: CameraResponse, index: int) -> float:
    """Return the median absolute difference between frames `index` and `index - 1` in the shadows."""
    dark_codes = frames[index - 1].sample_coarse_grid()
    bright_codes = frames[index].sample_coarse_grid()
    dark = _stabilize_variance(response.decode(dark_codes, index - 1), response, index)
    bright = _stabilize_variance(response.decode(bright_codes, index), response, index)
    is_unclipped = _compute_clipping_weight(bright_codes, frames[index].white_code) == 0
    is_shadow = (dark**2 < WELL_EXPOSED_START) & is_unclipped
    return float(np.median(abs(dark - bright)[is_shadow])) if is_shadow.any() else 0.0


def _compute_static_weight(image0: np.ndarray, image1: np.ndarray, noise: float) -> np.ndarray:
    """Return 0 around motion, where two variance-stabilized images differ by more than `noise` and a few percent."""
    image0, image1 = (cv2.GaussianBlur(image, (9, 9), 1.2) for image in (image0, image1))
    weight = 1 - _apply_ramp(abs(image0 - image1) / (2 * noise + 0.03 * image0), 1, 2)
    return cv2.blur(cv2.erode(weight, np.ones((9, 9), np.uint8)), (9, 9))


def _blend_rows(
    frames: list[BracketFrame],
    reference_index: int,
    response: CameraResponse,
    noise_by_index: dict[int, float],
    rows: slice,
) -> np.ndarray:
    reference_codes = frames[reference_index].codes[rows]
    white_code = frames[reference_index].white_code
    strip_to_reference = np.array([[1, 0, 0], [0, 1, rows.start], [0, 0, 1.0]])
    size = reference_codes.shape[1::-1]
    merged = response.decode(reference_codes, reference_index)

    remaining_clipping = _compute_clipping_weight(reference_codes, white_code)
    for index in reversed(range(reference_index)):
        codes = frames[index].warp(strip_to_reference, size)
        radiance = response.decode(codes, index)
        # A clipped pixel is a lower bound, so a much darker value belongs to a moving occluder.
        weight = remaining_clipping * _apply_ramp(_compute_luma(radiance) / (_compute_luma(merged) + 1e-30), 0.4, 0.6)
        merged += weight[..., None] * (radiance - merged)
        remaining_clipping -= weight * (1 - _compute_clipping_weight(codes, white_code))

    for index in range(reference_index + 1, len(frames)):
        codes = frames[index].warp(strip_to_reference, size, border_code=MAX_CODE)
        radiance = response.decode(codes, index)
        weight = _compute_static_weight(
            _stabilize_variance(merged, response, index),
            _stabilize_variance(radiance, response, index),
            noise_by_index[index],
        )
        darker_frame_luma = _compute_luma(merged) / response.gains[index - 1]
        shadow_weight = 1 - _apply_ramp(darker_frame_luma, WELL_EXPOSED_START, WELL_EXPOSED_END)
        weight *= shadow_weight * (1 - _compute_clipping_weight(codes, white_code))
        merged += weight[..., None] * (radiance - merged)
    return merged


def blend_frames(frames: list[BracketFrame], reference_index: int, response: CameraResponse) -> np.ndarray:
    """Blend a bracket in horizontal strips, so that only the result is allocated at full size.

    Args:
        frames: Aligned frames, darkest first.
        reference_index: Index of the frame whose pixel grid the result gets.
        response: Mapping from each frame's codes to radiance.

    Returns:
        Linear float32 (H, W, 1|3) radiance, in the units of the reference frame.
    """
    merged = np.empty(frames[reference_index].codes.shape, np.float32)
    height, width = frames[reference_index].codes.shape[:2]
    brighter_indices = range(reference_index + 1, len(frames))
    noise_by_index = {index: _estimate_noise(frames, response, index) for index in brighter_indices}
    row_count = max(8 * HALO_ROW_COUNT, STRIP_PIXEL_COUNT // width)
    for top in range(0, height, row_count):
        padded_rows = slice(max(0, top - HALO_ROW_COUNT), top + row_count + HALO_ROW_COUNT)
        strip = _blend_rows(frames, reference_index, response, noise_by_index, padded_rows)
        merged[top : top + row_count] = strip[top - padded_rows.start :][:row_count]
    return merged
