"""Entry points for reading image files of any supported format as linear light."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from dotmo.errors import InputError
from dotmo.io.color import Encoding, linearize
from dotmo.io.decoded_image import DecodedImage, make_decode_error
from dotmo.io.heif import has_heif_signature, read_heif, read_heif_alpha
from dotmo.io.metadata import is_utf8, read_header
from dotmo.io.raster import read_raster, read_raster_alpha
from dotmo.io.raw import read_raw
from dotmo.io.suffixes import HEIF_SUFFIXES, RAW_SUFFIXES

__all__ = ["count_pixels", "linearize", "read_alpha_mask", "read_image"]

TYPICAL_CAMERA_PIXELS = 30_000_000


def _decode_file(path: Path, encoding: Encoding | None, keep_offset: bool) -> DecodedImage:
    if path.suffix.lower() in RAW_SUFFIXES:
        return read_raw(path)
    return read_heif(path, encoding) if has_heif_signature(path) else read_raster(path, encoding, keep_offset)


def count_pixels(path: Path) -> int:
    """Estimate the pixel count without decoding, for memory planning. Returns 0 if the header is unreadable."""
    if path.suffix.lower() in RAW_SUFFIXES | HEIF_SUFFIXES:
        return TYPICAL_CAMERA_PIXELS
    header = read_header(path)
    if header and header.get_int_attribute("tiff:subfiletype"):  # The first page may be a preview.
        return max(header.image_pixels(), TYPICAL_CAMERA_PIXELS)
    return header.image_pixels() if header else 0


@contextmanager
def _report_read_errors(path: Path) -> Iterator[None]:
    """Validate `path`, and convert decoder errors to an InputError that names it."""
    if not path.is_file():
        raise InputError(f"{path}: no such file; check the path")
    if not is_utf8(path):
        raise InputError(f"{str(path)!a}: the file name is not UTF-8; rename it")
    try:
        yield
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None
    except (struct.error, ValueError, IndexError, TypeError, cv2.error) as error:
        decode_error = make_decode_error(error, "corrupt header")
        raise InputError(f"{path}: {decode_error}") from None


def read_image(path: Path, encoding: Encoding | None = None, keep_offset: bool = False) -> DecodedImage:
    """Decode an image file to linear light.

    Args:
        path: Image file.
        encoding: Transfer function that overrides the file's own.
        keep_offset: Skip the per-file black level subtraction, so that values stay comparable between files.

    Returns:
        Float32 (H, W, 1|3) pixels on the stored grid (for EXR, the data window) and their metadata. Only HEIC and
        JPEG XL are rotated upright, by their decoders.
    """
    with _report_read_errors(path):
        image = _decode_file(path, encoding, keep_offset)
    image.warnings = [f"{path}: {message}" for message in image.warnings]
    return image


def read_alpha_mask(path: Path) -> np.ndarray | None:
    """Read an image's alpha channel as a mask. A file without alpha is not decoded.

    Args:
        path: Image file in any format that `read_image` supports.

    Returns:
        A boolean (H, W) array on the pixel grid of `read_image`: False where alpha is 0, True elsewhere. None if the
        file has no alpha, or if alpha is 0 everywhere, in which case `read_image` ignores it too.
    """
    with _report_read_errors(path):
        if path.suffix.lower() in RAW_SUFFIXES:
            return None
        mask = read_heif_alpha(path) if has_heif_signature(path) else read_raster_alpha(path)
    return mask if mask is not None and mask.any() else None
