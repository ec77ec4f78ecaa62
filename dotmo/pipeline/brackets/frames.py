"""The frames of a bracket, stored in 16 bits and sorted by exposure."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from dotmo.errors import InputError
from dotmo.io.color import Encoding
from dotmo.io.exif import Metadata
from dotmo.io.read import read_image

MAX_CODE = 65535
COARSE_GRID_PIXEL_COUNT = 100_000
# As fractions of the white code. Sensors and JPEG blocks become inaccurate before they reach it.
CLIPPING_START = 0.8
CLIPPING_END = 0.92
NOISE_FLOOR = 0.04  # As a fraction of the white code. Lower codes are mostly noise and quantization error.
BLANK_TEST_BLOCK_SIDE = 4  # `is_blank` averages blocks of this many pixels a side, to suppress noise and hot pixels.


@dataclass
class BracketFrame:
    """One exposure. Its codes are square roots of the decoded values, which makes their noise nearly uniform."""

    path: Path
    codes: np.ndarray  # uint16 (H, W, 1|3).
    max_code_value: float  # The decoded value of MAX_CODE.
    has_tone_curve: bool  # Whether the camera applied an unknown curve, which has to be fitted.
    metadata: Metadata
    encoding_assumption: str | None
    warnings: list[str]
    white_code: int = MAX_CODE  # The code at which the bracket's frames clip.
    reference_to_frame: np.ndarray = field(default_factory=lambda: np.eye(3))  # Homography in pixels.

    def warp(self, grid_to_reference: np.ndarray, size: tuple[int, int], border_code: int | None = None) -> np.ndarray:
        """Resample the codes.

        Args:
            grid_to_reference: (3, 3) homography from output pixels to the reference frame's pixels.
            size: Width and height of the output.
            border_code: Code outside this frame. By default the border is replicated.

        Returns:
            uint16 (height, width, 1|3) codes.
        """
        border = {"borderMode": cv2.BORDER_REPLICATE} if border_code is None else {"borderValue": (border_code,) * 3}
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        homography = self.reference_to_frame @ grid_to_reference
        return np.atleast_3d(cv2.warpPerspective(self.codes, homography, size, flags=flags, **border))

    def sample_coarse_grid(self) -> np.ndarray:
        """Return the codes on a coarse grid over the reference frame, with MAX_CODE outside this frame."""
        height, width = self.codes.shape[:2]
        stride = math.ceil(math.sqrt(height * width / COARSE_GRID_PIXEL_COUNT))
        size = (math.ceil(width / stride), math.ceil(height / stride))
        return self.warp(np.diag([stride, stride, 1.0]), size, MAX_CODE)


def format_frame_message(frames: Iterable[BracketFrame], message: str) -> str:
    """Prefix `message` with the paths of `frames`."""
    return f"{', '.join(str(frame.path) for frame in frames)}: {message}"


def _read_frame(path: Path, encoding: Encoding | None) -> BracketFrame:
    image = read_image(path, encoding, keep_offset=True)
    values = image.pixels
    has_tone_curve = image.is_display_referred and encoding is None
    max_value = 1.0 if has_tone_curve else float(values.max(initial=1, where=np.isfinite(values)))
    np.fmin(np.fmax(values, 0, out=values), max_value, out=values)  # Clamps in place, and NaN becomes 0.
    codes = cv2.multiply(np.sqrt(values, out=values), (MAX_CODE / math.sqrt(max_value),) * 4, dtype=cv2.CV_16U)
    return BracketFrame(
        path, np.atleast_3d(codes), max_value, has_tone_curve, image.metadata, image.assumption, image.warnings
    )


def is_blank(frame: BracketFrame) -> bool:
    """Return whether the whole frame is black, up to noise, or saturated."""
    size = [math.ceil(side / BLANK_TEST_BLOCK_SIDE) for side in frame.codes.shape[1::-1]]
    block_means = cv2.resize(frame.codes, size, interpolation=cv2.INTER_AREA)
    is_black = block_means.max() < 2 * NOISE_FLOOR * frame.white_code
    return bool(is_black or block_means.min() > CLIPPING_END * frame.white_code)


def _measure_brightness(frame: BracketFrame) -> float:
    return float(sum(cv2.mean(frame.codes))) * math.sqrt(frame.max_code_value)


def read_bracket_frames(paths: Sequence[Path], encoding: Encoding | None) -> list[BracketFrame]:
    """Read the files of a bracket.

    Args:
        paths: Exposures of one size and kind.
        encoding: Overrides the transfer function of the files.

    Returns:
        Unaligned frames, darkest first. The order comes from the pixels, since tags can be missing or wrong.
    """
    frames = [_read_frame(path, encoding) for path in paths]
    if len({(frame.codes.shape, frame.has_tone_curve) for frame in frames}) > 1:
        message = "not one bracket, as they differ in size or kind; check --brackets, and look for extra files"
        raise InputError(format_frame_message(frames, message))
    white_code = max(1, *(int(frame.codes.max()) for frame in frames))
    for frame in frames:
        frame.white_code = white_code
    return sorted(frames, key=_measure_brightness)
