"""Camera RAW decoding with rawpy (LibRaw)."""

import struct
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from dotmo.errors import InputError, get_first_line, import_extra
from dotmo.io.color import linearize
from dotmo.io.decoded_image import DecodedImage, check_image_size, make_decode_error
from dotmo.io.exif import Metadata, suppress_metadata_errors
from dotmo.io.float_dng import develop_float_dng, read_float_dng
from dotmo.io.metadata import read_metadata, replace_orientation

_LIBRAW_FLIP_TO_EXIF_ORIENTATION = {0: 1, 1: 2, 2: 4, 3: 3, 4: 5, 5: 8, 6: 6, 7: 7}
# Linear, unrotated output whose scale does not depend on the frame's brightest pixel.
_POSTPROCESS_OPTIONS = {
    "gamma": (1, 1),
    "no_auto_bright": True,
    "adjust_maximum_thr": 0,
    "output_bps": 16,
    "user_flip": 0,
}

_PROBE_PADDING = b"\x55" * 2**17


def _is_truncated(path: Path, sensor_values: np.ndarray, rawpy: Any) -> bool:
    """Test whether the decoded values depend on bytes past the end of the file.

    Several LibRaw decoders, such as the one for RW2, ignore short reads.
    """
    try:
        with rawpy.imread(BytesIO(path.read_bytes() + _PROBE_PADDING)) as padded:
            padded_values = padded.raw_image_visible
            # LibRaw identifies some formats by file size, so padding can select another layout.
            if padded_values.shape != sensor_values.shape or (padded_values[0] != sensor_values[0]).any():
                return False
            return not np.array_equal(padded_values[:-1], sensor_values[:-1])
    except rawpy.LibRawDataError:  # The padding was decoded and is invalid sensor data.
        return True
    except rawpy.LibRawError:
        return False


def _apply_default_crop(pixels: np.ndarray, sizes: Any) -> np.ndarray:
    """Apply the camera's default crop, if the file defines one that is valid on the grid of `pixels`."""
    top = sizes.crop_top_margin - sizes.top_margin
    left = sizes.crop_left_margin - sizes.left_margin
    cropped = pixels[max(top, 0) : top + sizes.crop_height, max(left, 0) : left + sizes.crop_width]
    # LibRaw resamples sensors with diagonal layouts or non-square pixels.
    is_on_sensor_grid = pixels.shape[:2] == (sizes.height, sizes.width)
    is_valid_crop = cropped.size > 0 and cropped.shape[:2] == (sizes.crop_height, sizes.crop_width)
    return cropped if is_on_sensor_grid and is_valid_crop else pixels


def _read_preview(path: Path, rawpy: Any) -> bytes:
    """Return the embedded JPEG. If it has no EXIF block, LibRaw adds one with the tags that it has parsed."""
    with path.open("rb") as file:
        header = file.read(92)
        file.seek(0)
        if header.startswith(b"FUJIFILM"):  # In RAF files, LibRaw may select a preview that has no tags.
            offset, length = struct.unpack_from(">II", header, 84)
            file.seek(offset)
            return file.read(length)
        # A separate LibRaw instance, since a thumbnail error would persist in the one that decodes the image.
        with rawpy.imread(file) as raw:
            return raw.extract_thumb().data


def read_raw_metadata(path: Path, rawpy: Any, longest_side: int) -> Metadata:
    """Read the metadata of a RAW file.

    Args:
        path: RAW file.
        rawpy: The rawpy module.
        longest_side: Longest side of the developed image, in pixels.

    Returns:
        The file's tags, with missing ones taken from its preview. RAF stores all tags there, and RW2 some.
    """
    metadata: Metadata = {}
    with suppress_metadata_errors():
        metadata = read_metadata(BytesIO(_read_preview(path, rawpy)))
    # The preview's size and focal plane resolution are in preview pixels.
    preview_size = [metadata.pop(name, 0) for name in ("ExifImageWidth", "ExifImageHeight")]
    for name in ("FocalPlaneXResolution", "FocalPlaneYResolution"):
        with suppress_metadata_errors():
            metadata[name] = float(metadata.pop(name)) * longest_side / max(preview_size)
    with path.open("rb") as file:
        return metadata | read_metadata(file)


def _develop_pixels(path: Path, raw: Any, rawpy: Any) -> np.ndarray:
    sizes = raw.sizes
    float_values = read_float_dng(path) if path.suffix.lower() == ".dng" else None
    if float_values is not None:
        options = {"output_color": rawpy.ColorSpace.raw, **_POSTPROCESS_OPTIONS}
        return np.ascontiguousarray(_apply_default_crop(develop_float_dng(float_values, raw, options), sizes))
    if _is_truncated(path, raw.raw_image_visible, rawpy):
        raise make_decode_error("the file ends before its last pixel row")
    return linearize(_apply_default_crop(raw.postprocess(use_camera_wb=True, **_POSTPROCESS_OPTIONS), sizes))


def read_raw(path: Path) -> DecodedImage:
    """Develop a RAW file to linear Rec. 709 with the camera's white balance, without rotating it."""
    rawpy = import_extra("rawpy", "raw", "camera RAW")
    try:
        with path.open("rb") as file, rawpy.imread(file) as raw:
            sizes = raw.sizes  # Read before postprocessing, which overrides `flip`.
            check_image_size(sizes.raw_width, sizes.raw_height)
            pixels = _develop_pixels(path, raw, rawpy)
            metadata = read_raw_metadata(path, rawpy, max(pixels.shape))
            if raw.other.focal_length:
                metadata.setdefault("FocalLength", float(raw.other.focal_length))
    except rawpy.LibRawError as error:
        cause = get_first_line(error).removeprefix("b'").removesuffix("'")  # rawpy's messages are bytes.
        raise InputError(f"not a RAW file that LibRaw reads ({cause}); convert it to DNG") from None
    return DecodedImage(pixels, replace_orientation(metadata, _LIBRAW_FLIP_TO_EXIF_ORIENTATION.get(sizes.flip, 1)))
