"""Detects truncated outputs without decoding them."""

import os
from pathlib import Path

import OpenImageIO as oiio

from dotmo.io.metadata import read_header
from dotmo.io.suffixes import JPEG_SUFFIXES

_END_MARKERS = {".png": b"IEND\xaeB`\x82", **dict.fromkeys(JPEG_SUFFIXES, b"\xff\xd9")}


def is_file_complete(path: Path) -> bool:
    """Return whether a PNG or JPEG file has its end marker, or a TIFF or EXR file its last row."""
    if end_marker := _END_MARKERS.get(path.suffix.lower()):
        with path.open("rb") as file:
            file_size = file.seek(0, os.SEEK_END)
            file.seek(max(0, file_size - len(end_marker)))
            return file.read() == end_marker
    if (header := read_header(path)) is None:
        return False
    reader = oiio.ImageInput.open(str(path))  # TIFF and EXR store row offsets, so this reads one strip.
    last_row = reader.read_scanline(header.height - 1, 0)
    error_message = reader.geterror()
    reader.close()
    return last_row is not None and not error_message
