"""JPEG completeness checks and multi-picture (MPO) metadata.

libjpeg pads missing data and reports only its first warning, so a harmless warning can hide data loss. A suspect file
is therefore decoded a second time with its harmless deviations from the standard removed.
"""

import os
import re
import tempfile
from pathlib import Path

import OpenImageIO as oiio
from PIL import JpegImagePlugin

from dotmo.io.decoded_image import make_decode_error
from dotmo.io.exif import suppress_metadata_errors

_MARKER_PATTERN = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # Restart markers are part of a scan's data.
_END_OF_IMAGE = 0xD9
_START_OF_SCAN = 0xDA
_COMMENT = 0xFE
_APPLICATION_MARKERS = range(0xE0, 0xF0)
_SEQUENTIAL_FRAME_MARKERS = (0xC0, 0xC1, 0xC9)
_PROGRESSIVE_FRAME_MARKERS = (0xC2, 0xCA)
_SEQUENTIAL_SCAN_PARAMETERS = bytes([0, 63, 0])  # Coefficients 0 to 63, without successive approximation.
_MP_ENTRY_TAG = 0xB002


def has_trailing_zeros(path: Path) -> bool:
    """Detect the zero padding of an interrupted copy, which libjpeg decodes without a warning."""
    with path.open("rb") as file:
        file.seek(-4, os.SEEK_END)
        return not any(file.read())


def _get_completed_coefficients(scan_header: bytes) -> set[tuple[int, int]]:
    """Return the (component ID, coefficient index) pairs whose least significant bit is in this scan."""
    first_index, last_index, successive_approximation = scan_header[-3:]
    if successive_approximation & 15:
        return set()
    return {(component, index) for component in scan_header[5:-3:2] for index in range(first_index, last_index + 1)}


def _get_scan_data(data: bytes, offset: int) -> bytes:
    """Return the entropy-coded data from `offset` to the next marker, or else to any trailing zero padding."""
    if next_marker := _MARKER_PATTERN.search(data, offset):
        return data[offset : next_marker.start()]
    scan_data = data[offset:].rstrip(b"\0")
    return scan_data + b"\0" if scan_data.endswith(b"\xff") else scan_data  # Restores a stuffed zero byte.


def _normalize_stream(data: bytes) -> bytes:
    """Return only the tables and scans, followed by an end-of-image marker. Raises if a scan is missing."""
    segments = [data[:2]]
    offset = 2
    is_sequential = True
    missing_coefficients: set[tuple[int, int]] = set()
    while (match := _MARKER_PATTERN.search(data, offset)) and (marker := match[0][1]) != _END_OF_IMAGE:
        offset = match.end() + int.from_bytes(data[match.end() : match.end() + 2])
        segment = data[match.start() : offset]
        if offset > len(data):
            break
        if marker in (*_SEQUENTIAL_FRAME_MARKERS, *_PROGRESSIVE_FRAME_MARKERS):
            is_sequential = marker in _SEQUENTIAL_FRAME_MARKERS
            missing_coefficients = {(component, index) for component in segment[10::3] for index in range(64)}
        elif marker == _START_OF_SCAN:
            if is_sequential:  # Some phones write zeros for these parameters.
                segment = segment[:-3] + _SEQUENTIAL_SCAN_PARAMETERS
            missing_coefficients -= _get_completed_coefficients(segment)
            segment += _get_scan_data(data, offset)
        if marker not in _APPLICATION_MARKERS and marker != _COMMENT:
            segments.append(segment)
    if missing_coefficients:
        raise make_decode_error("the file ends before its last scan")
    return b"".join([*segments, bytes([0xFF, _END_OF_IMAGE])])


def check_complete(path: Path) -> None:
    """Raise an InputError if pixel data is missing from a JPEG file."""
    with tempfile.TemporaryDirectory() as temporary_directory:  # OpenImageIO reads only from files.
        normalized_path = Path(temporary_directory, "normalized.jpg")
        normalized_path.write_bytes(_normalize_stream(path.read_bytes()))
        file = oiio.ImageInput.open(str(normalized_path))
        if file is None:
            raise make_decode_error(oiio.geterror().partition(' ("')[0])
        file.read_scanline(file.spec().height - 1, 0, oiio.UINT8)
        warning = file.geterror().partition(' ("')[0]
        file.close()
    # Extraneous bytes before the end-of-image marker follow the last pixel, so they are harmless.
    if warning and not warning.endswith("extraneous bytes before marker 0xd9"):
        raise make_decode_error(warning)


def count_views(path: Path) -> int:
    """Count the views of a stereo or multi-angle file, excluding appended previews and gain maps."""
    with suppress_metadata_errors(), path.open("rb") as file:
        entries = getattr(JpegImagePlugin.jpeg_factory(file), "mpinfo", {}).get(_MP_ENTRY_TAG, [])
        image_types = [entry["Attribute"]["MPType"] for entry in entries]
        if path.suffix.lower() == ".mpo":
            return len(image_types)
        return sum(image_type.startswith("Multi-Frame") for image_type in image_types)
    return 1
