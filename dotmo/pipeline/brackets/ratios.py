"""Exposure ratios of adjacent frames, from their tags and from their pixels."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from dotmo.pipeline.brackets.exposure_tags import compute_tagged_log_ratio
from dotmo.pipeline.brackets.frames import CLIPPING_END, CLIPPING_START, NOISE_FLOOR, BracketFrame

BIN_COUNT = 64
MIN_BIN_SAMPLES = 100  # A bin with fewer samples holds mostly edges, where frames disagree.
SATURATION_THRESHOLD = 0.98  # As a fraction of the white code.
MIN_LOG_RATIO = math.log(1.15)  # Cameras step by a third of a stop or more.


@dataclass(frozen=True)
class ExposurePair:
    """Two frames that are adjacent in exposure. Log ratios are natural logarithms of bright over dark."""

    dark: BracketFrame
    bright: BracketFrame
    matched_codes: np.ndarray  # (2, N) ascending codes of equal radiance in both frames, as fractions of white.
    tagged_log_ratio: float | None
    measured_log_ratio: float | None  # From decoded values. None if no radiance is well exposed in both frames.

    @property
    def log_ratio(self) -> float | None:
        """The measured value if there is one, because tags are rounded: 1/60 s stands for 1/64 s."""
        return self.tagged_log_ratio if self.measured_log_ratio is None else self.measured_log_ratio

    @property
    def has_valid_tags(self) -> bool:
        """Whether the tags give a ratio, and the pixels differ from it by no more than a tone curve explains."""
        tagged = self.tagged_log_ratio
        measured = self.measured_log_ratio
        return tagged is not None and (measured is None or abs(measured - tagged) <= 0.4 + 0.6 * abs(tagged))


def _match_codes(dark: np.ndarray, bright: np.ndarray) -> np.ndarray:
    """Return (2, N) codes of equal radiance in two aligned frames. Medians reject noise and moving objects."""
    codes = np.stack([dark, bright])[:, (np.maximum(dark, bright) < SATURATION_THRESHOLD).all(2)].reshape(2, -1)
    bins = (codes.mean(0) * BIN_COUNT).astype(int)
    populated_bins = np.flatnonzero(np.bincount(bins) >= MIN_BIN_SAMPLES)
    medians = np.reshape([np.median(codes[:, bins == index], 1) for index in populated_bins], (-1, 2)).T
    return medians[:, (medians.min(0) > NOISE_FLOOR) & (medians.max(0) < CLIPPING_END)]


def _measure_log_ratio(dark: BracketFrame, bright: BracketFrame, codes: np.ndarray) -> float | None:
    codes = codes[:, codes[1] < CLIPPING_START]
    if not codes.size:
        return None
    return float(np.median(2 * np.log(codes[1] / codes[0]))) + math.log(bright.max_code_value / dark.max_code_value)


def compare_frames(frames: list[BracketFrame]) -> list[ExposurePair]:
    """Compare each frame with the next brighter one.

    Args:
        frames: Aligned frames, darkest first.

    Returns:
        One pair for each two adjacent frames. Tags that give all frames one exposure count as missing.
    """
    tagged_ratios = [compute_tagged_log_ratio(dark.metadata, bright.metadata) for dark, bright in pairwise(frames)]
    if not any(tagged_ratios):
        tagged_ratios = [None] * len(tagged_ratios)
    samples = [frame.sample_coarse_grid() / np.float32(frame.white_code) for frame in frames]
    pairs = []
    for (dark, bright), pair_samples, tagged in zip(pairwise(frames), pairwise(samples), tagged_ratios):
        matched_codes = _match_codes(*pair_samples)
        pairs.append(ExposurePair(dark, bright, matched_codes, tagged, _measure_log_ratio(dark, bright, matched_codes)))
    return pairs


def describe_estimate(pair: ExposurePair, log_ratio: float) -> str:
    """Format the warning for a pair whose `log_ratio` did not come from its tags."""
    if pair.tagged_log_ratio is None:
        reason = "EXIF gives no exposure ratio"
    else:
        reason = f"the {pair.tagged_log_ratio / math.log(2):.1f} stops in their EXIF contradict them"
    stops = log_ratio / math.log(2)
    return f"{pair.dark.path}, {pair.bright.path}: estimated {stops:.1f} stops apart from the pixels, because {reason}"
