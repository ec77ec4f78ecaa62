"""The camera response: the radiance that each code of each frame represents."""

import math
from dataclasses import dataclass
from typing import cast

import numpy as np

from dotmo.pipeline.brackets.frames import MAX_CODE, BracketFrame
from dotmo.pipeline.brackets.ratios import ExposurePair

KNOT_COUNT = 33
MIDDLE_GRAY = math.sqrt(0.18)  # As a fraction of the white code.
# With a smaller weight the curve oscillates: equal exposure steps do not constrain a ripple whose period is one step.
SMOOTHNESS_WEIGHT = 30.0


@dataclass(frozen=True)
class CameraResponse:
    """A transfer function that all frames share, and one gain for each frame."""

    lookup_table: np.ndarray  # (MAX_CODE + 1,) linear values by code, about 1 for white.
    gains: list[float]  # From `lookup_table` to the units of the merged image.

    def decode(self, codes: np.ndarray, frame_index: int) -> np.ndarray:
        """Convert the uint16 `codes` of one frame to float32 radiance in the units of the merged image."""
        return (self.gains[frame_index] * self.lookup_table).take(codes)


def _compute_knot_weights(codes: np.ndarray) -> np.ndarray:
    """Return the (N, KNOT_COUNT) linear interpolation weights of (N,) codes in [0, 1]. Knots are denser in shadows."""
    return (1 - abs(np.sqrt(codes[:, None]) * (KNOT_COUNT - 1) - np.arange(KNOT_COUNT))).clip(0)


def _solve_curve_correction(matched_codes: list[np.ndarray], log_ratios: list[float]) -> np.ndarray:
    """Return the knots of log(true / decoded radiance), as in Debevec and Malik 1997 but regularized towards sRGB."""
    first_differences, third_differences = (np.diff(np.eye(KNOT_COUNT), order, axis=0) for order in (1, 3))
    # Cameras roll off sharply towards white, so the curve is less constrained there.
    smoothness_weights = SMOOTHNESS_WEIGHT * np.linspace(1, 0.05, len(third_differences))[:, None]
    blocks = [
        1e-3 * first_differences,
        smoothness_weights * third_differences,
        _compute_knot_weights(np.array([MIDDLE_GRAY])),
    ]
    targets = [np.zeros(len(block)) for block in blocks]
    for (dark, bright), log_ratio in zip(matched_codes, log_ratios):
        weights = (dark / 0.2).clip(0, 1)  # The relative quantization error is large in the shadows.
        blocks.append(weights[:, None] * (_compute_knot_weights(bright) - _compute_knot_weights(dark)))
        targets.append(weights * (log_ratio - 2 * np.log(bright / dark)))
    return np.linalg.lstsq(np.vstack(blocks), np.concatenate(targets))[0]


def _measure_corrected_log_ratio(pair: ExposurePair, knots: np.ndarray) -> float:
    """Measure through the tone curve, on the brighter half of the codes: cameras often crush or lift the shadows."""
    dark, bright = pair.matched_codes[:, pair.matched_codes.shape[1] // 2 :]
    correction = (_compute_knot_weights(bright) - _compute_knot_weights(dark)) @ knots
    return float(np.median(2 * np.log(bright / dark) + correction))


def _fit_tone_curve(pairs: list[ExposurePair]) -> tuple[np.ndarray, list[float]]:
    """Return the knots of the curve correction and each pair's log exposure ratio.

    Pixels determine the curve and the ratios only up to a common exponent. Pairs with valid tags fix that exponent.
    Without any, the ratios measured under sRGB do.
    """
    anchors = [pair for pair in pairs if pair.has_valid_tags] or pairs
    anchor_ratios = [pair.tagged_log_ratio if pair.has_valid_tags else pair.log_ratio for pair in anchors]
    knots = _solve_curve_correction([pair.matched_codes for pair in anchors], cast(list[float], anchor_ratios))
    log_ratios = [
        pair.tagged_log_ratio if pair.has_valid_tags else _measure_corrected_log_ratio(pair, knots) for pair in pairs
    ]
    return knots, cast(list[float], log_ratios)


def fit_response(
    frames: list[BracketFrame], reference_index: int, pairs: list[ExposurePair]
) -> tuple[CameraResponse, list[float]]:
    """Fit the mapping from each frame's codes to radiance.

    Args:
        frames: Aligned frames, darkest first.
        reference_index: Index of the frame whose brightness the merged image gets.
        pairs: Adjacent pairs of `frames`, each with a known `log_ratio`.

    Returns:
        The response, and the natural logarithm of the exposure ratio that it uses for each pair.
    """
    white_code = frames[reference_index].white_code
    normalized_codes = (np.arange(MAX_CODE + 1) / white_code).clip(0, 1)
    lookup_table = normalized_codes**2
    if frames[reference_index].has_tone_curve:
        knots, log_ratios = _fit_tone_curve(pairs)
        lookup_table = np.maximum.accumulate(lookup_table * np.exp(_compute_knot_weights(normalized_codes) @ knots))
    else:
        log_ratios = cast(list[float], [pair.log_ratio for pair in pairs])
    exposures = np.exp(np.cumsum([0, *log_ratios]))
    gains = [
        float(frame.max_code_value * (white_code / MAX_CODE) ** 2 * exposures[reference_index] / exposure)
        for frame, exposure in zip(frames, exposures)
    ]
    return CameraResponse(lookup_table.astype(np.float32), gains), log_ratios
