"""Merges an exposure bracket into one linear image."""

from collections.abc import Sequence
from pathlib import Path

from dotmo.errors import InputError
from dotmo.io.color import Encoding
from dotmo.io.decoded_image import DecodedImage
from dotmo.pipeline.brackets.alignment import align_frames
from dotmo.pipeline.brackets.blending import blend_frames
from dotmo.pipeline.brackets.frames import BracketFrame, format_frame_message, is_blank, read_bracket_frames
from dotmo.pipeline.brackets.ratios import MIN_LOG_RATIO, ExposurePair, compare_frames, describe_estimate
from dotmo.pipeline.brackets.response import fit_response


def _drop_blank_frames(frames: list[BracketFrame]) -> tuple[list[BracketFrame], int, list[str]]:
    """Return the remaining frames, the index among them of the one nearest the middle exposure, and warnings."""
    indices = [index for index, frame in enumerate(frames) if not is_blank(frame)]
    if not indices:
        raise InputError(format_frame_message(frames, "every frame is black or saturated; remove these files"))
    reference_index = indices.index(min(indices, key=lambda index: abs(index - (len(frames) - 1) // 2)))
    blank_frames = [frame for index, frame in enumerate(frames) if index not in indices]
    warnings = [f"{frame.path}: dropped from its bracket, because it is black or saturated" for frame in blank_frames]
    return [frames[index] for index in indices], reference_index, warnings


def _find_connected_range(pairs: list[ExposurePair], reference_index: int) -> tuple[int, int]:
    """Return the indices of the first and last frame that known exposure ratios connect to the reference frame."""
    unknown_indices = [index for index, pair in enumerate(pairs) if pair.log_ratio is None]
    first = max((index + 1 for index in unknown_indices if index < reference_index), default=0)
    last = min((index for index in unknown_indices if index >= reference_index), default=len(pairs))
    return first, last


def merge_bracket(paths: Sequence[Path], encoding: Encoding | None = None) -> DecodedImage:
    """Merge an exposure bracket into one linear image.

    Args:
        paths: Two or more exposures of one view, in any order.
        encoding: Transfer function of the files. By default it is fitted for display-referred files.

    Returns:
        An image with the pixel grid, brightness and metadata of the reference frame: the middle exposure, or the darker
        of two. Its warnings name each dropped frame and each exposure ratio that was estimated from the pixels.
    """
    frames = read_bracket_frames(paths, encoding)
    warnings = [warning for frame in frames for warning in frame.warnings]
    frames, reference_index, blank_warnings = _drop_blank_frames(frames)
    warnings += blank_warnings + align_frames(frames, reference_index)
    pairs = compare_frames(frames)
    log_ratios = [pair.log_ratio for pair in pairs]
    if pairs and None not in log_ratios and abs(sum(filter(None, log_ratios))) < MIN_LOG_RATIO:
        message = "not a bracket, as they have the same exposure; map them without --brackets"
        raise InputError(format_frame_message(frames, message))

    first, last = _find_connected_range(pairs, reference_index)
    reason = "neither EXIF nor well-exposed pixels relate its exposure to the middle frame"
    disconnected_frames = frames[:first] + frames[last + 1 :]
    warnings += [f"{frame.path}: dropped from its bracket, because {reason}" for frame in disconnected_frames]
    frames = frames[first : last + 1]
    pairs = pairs[first:last]
    reference_index -= first

    response, fitted_ratios = fit_response(frames, reference_index, pairs)
    warnings += [describe_estimate(pair, ratio) for pair, ratio in zip(pairs, fitted_ratios) if not pair.has_valid_tags]
    reference = frames[reference_index]
    radiance = blend_frames(frames, reference_index, response)
    return DecodedImage(radiance, reference.metadata, reference.encoding_assumption, warnings)
