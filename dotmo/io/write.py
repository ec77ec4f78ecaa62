"""Atomic image writing.

8-bit files are encoded with Pillow. On a full disk, OpenImageIO's JPEG writer terminates the process, and its PNG
writer may not report the error.
"""

import zlib
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import OpenImageIO as oiio
from PIL import ExifTags, Image, PngImagePlugin

from dotmo.errors import InputError, get_first_line
from dotmo.io import xmp
from dotmo.io.atomic import stage_atomic_write, write_atomically
from dotmo.io.exif import Metadata, build_exif
from dotmo.io.metadata import get_xmp_packet
from dotmo.io.suffixes import JPEG_SUFFIXES

_JPEG_SAVE_OPTIONS = {"format": "JPEG", "quality": 98, "subsampling": "4:4:4"}
_SAVE_OPTIONS_BY_SUFFIX: dict[str, dict[str, Any]] = {
    ".png": {"format": "PNG", "compress_level": 1, "compress_type": zlib.Z_RLE},
    **dict.fromkeys(JPEG_SUFFIXES, _JPEG_SAVE_OPTIONS),
    ".tif": {"format": "TIFF"},
    ".tiff": {"format": "TIFF"},
}
# OpenImageIO, and therefore COLMAP, lets XMP override EXIF, so these properties are removed from XMP.
# The first group would hide the Software tag that identifies dotmo's outputs.
_XMP_SOFTWARE_PROPERTIES = (b"xmp:CreatorTool", b"xap:CreatorTool", b"tiff:Software")
# In the second, a rational such as "88/10" is parsed as 88.
_TAGS_MISPARSED_IN_XMP = ("FocalLength", "FocalPlaneXResolution", "FocalPlaneYResolution")


def _build_metadata_options(file_format: str, metadata: Metadata) -> dict[str, Any]:
    """Return the keyword arguments of `Image.save` that embed EXIF and XMP."""
    exif = build_exif(metadata)
    options: dict[str, Any] = {"exif": exif}
    duplicate_properties = [f"exif:{name}".encode() for name in _TAGS_MISPARSED_IN_XMP if name in metadata]
    packet = xmp.remove_properties(get_xmp_packet(metadata), *_XMP_SOFTWARE_PROPERTIES, *duplicate_properties)
    if packet and file_format == "JPEG":
        options |= xmp.build_jpeg_options(packet)
    elif packet and file_format == "PNG":
        options["pnginfo"] = PngImagePlugin.PngInfo()
        options["pnginfo"].add_itxt("XML:com.adobe.xmp", packet)
    elif packet:
        exif[ExifTags.Base.XMLPacket] = packet
    return options


def write_image(path: Path, pixels: np.ndarray, metadata: Metadata | None = None) -> None:
    """Write an 8-bit image atomically.

    Args:
        path: Output file. Its suffix selects PNG, JPEG or TIFF.
        pixels: uint8 (H, W) or (H, W, 3) in RGB order.
        metadata: EXIF tags and XMP packet to embed.
    """
    if path.suffix.lower() not in _SAVE_OPTIONS_BY_SUFFIX:
        raise InputError(f"{path}: unsupported output format; use the suffix .png, .jpg or .tif")
    buffer = BytesIO()  # Pillow can also miss a short write if it writes directly to a file.
    options = _SAVE_OPTIONS_BY_SUFFIX[path.suffix.lower()]
    Image.fromarray(pixels).save(buffer, **options, **_build_metadata_options(options["format"], metadata or {}))
    write_atomically(path, buffer.getbuffer())


def write_exr(path: Path, pixels: np.ndarray, channel_names: Sequence[str] = "RGB", software: str = "dotmo") -> None:
    """Write a half-float OpenEXR file atomically.

    Args:
        path: Output file.
        pixels: Float (H, W, C).
        channel_names: One name per channel. R, G and B are compressed with a slight loss, other channels losslessly.
        software: Value of the Software attribute.
    """
    spec = oiio.ImageSpec(pixels.shape[1], pixels.shape[0], len(channel_names), "half")
    spec.channelnames = tuple(channel_names)
    spec.alpha_channel = -1
    spec.attribute("compression", "dwaa:45")
    spec.attribute("Software", software)
    with stage_atomic_write(path) as staging_path:
        writer = oiio.ImageOutput.create("exr")
        is_written = writer.open(str(staging_path), spec) and writer.write_image(np.ascontiguousarray(pixels))
        # close() does not report write errors, so read the last row back.
        reader = oiio.ImageInput.open(str(staging_path)) if writer.close() and is_written else None
        is_complete = reader is not None and reader.read_scanline(len(pixels) - 1, 0) is not None
        error_message = writer.geterror() + oiio.geterror() + (reader.geterror() if reader else "")
        if reader:
            reader.close()
        if not is_complete:
            raise OSError(f"{path}: could not be written ({get_first_line(error_message)})")
