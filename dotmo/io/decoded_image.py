"""The result type of all image decoders, and their common errors and warnings."""

from dataclasses import dataclass, field

import numpy as np

from dotmo.errors import InputError, get_first_line
from dotmo.io.exif import Metadata

MAX_PIXELS = 600_000_000


@dataclass
class DecodedImage:
    """A decoded image file.

    Attributes:
        pixels: Linear Rec. 709 float32 (H, W, 1|3).
        metadata: EXIF tags and XMP packet.
        assumption: Description of a decoding decision that `--encoding` can override. It does not name the file, so
            that a run can report it once.
        warnings: Warning messages about this file.
        is_display_referred: Whether the camera's tone curve may remain in `pixels`.
    """

    pixels: np.ndarray
    metadata: Metadata = field(default_factory=dict)
    assumption: str | None = None
    warnings: list[str] = field(default_factory=list)
    is_display_referred: bool = False


def check_image_size(width: int, height: int) -> None:
    """Raise an InputError if an image has more than MAX_PIXELS pixels."""
    if width * height > MAX_PIXELS:
        raise InputError(
            f"image size {width}×{height} exceeds the limit of {MAX_PIXELS // 10**6} megapixels; downsample or split it"
        )


def make_decode_error(cause: object, summary: str = "cut or corrupt") -> InputError:
    """Create the error for a file that cannot be decoded. `cause` is the decoder's exception or message."""
    return InputError(f"{summary} ({get_first_line(cause)}); copy or export it again")


def make_unread_image_warnings(image_count: int) -> list[str]:
    """Return the warning for a file with `image_count` images of which one was read, or [] if it has no others."""
    if image_count <= 1:
        return []
    return [f"contains {image_count} images and only one was read; save each as a separate file"]
