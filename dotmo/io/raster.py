"""Decoding with OpenImageIO, which handles every format except camera RAW, HEIC and AVIF."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import OpenImageIO as oiio

from dotmo.errors import InputError
from dotmo.io import jpeg
from dotmo.io.channels import ColorChannels, find_color_channels, find_full_resolution_pages
from dotmo.io.color import (
    CICP_ENCODINGS,
    CICP_PRIMARIES,
    LINEAR,
    SRGB,
    Encoding,
    convert_primaries,
    get_dpx_encoding,
    linearize,
    make_narrow_range_encoding,
    parse_icc_encoding,
    read_png_encoding,
)
from dotmo.io.containers import find_chunks
from dotmo.io.decoded_image import DecodedImage, check_image_size, make_decode_error, make_unread_image_warnings
from dotmo.io.exif import Metadata, parse_spec_attributes
from dotmo.io.measurements import check_radiance_values
from dotmo.io.metadata import read_metadata, replace_orientation

CHUNK_PIXELS = 2**22
_PHOTOMETRIC_WHITE_IS_ZERO = 0
_STRAIGHT_ALPHA_FORMATS = ("jpeg2000", "jpegxl", "webp")  # Their readers do not set oiio:UnassociatedAlpha.

oiio.attribute("openexr:core", 0)  # The core reader rejects luminance-chroma files.
oiio.attribute("limits:imagesize_MB", 0)  # The default depends on the machine; MAX_PIXELS applies instead.
oiio.attribute("imageinput:strict", 0)  # Strict mode rejects valid images that have a malformed thumbnail.


def _read_tagged_encoding(path: Path, file_format: str, spec: Any) -> Encoding | None:
    _, transfer_code, _, is_full_range = spec.getattribute("CICP") or (None, 0, None, True)
    if encoding := CICP_ENCODINGS.get(transfer_code):
        return encoding if is_full_range else make_narrow_range_encoding(encoding, 8 * spec.format.size())
    if file_format == "dpx":
        return get_dpx_encoding(spec.get_string_attribute("dpx:Transfer"))
    if spec.format != oiio.UINT16:
        return None
    if (icc_profile := spec.getattribute("ICCProfile")) is not None:
        return parse_icc_encoding(bytes(icc_profile))
    if file_format == "png":
        return read_png_encoding(path)
    return SRGB if spec.get_int_attribute("Exif:ColorSpace") == 1 else None


def _select_encoding(path: Path, file_format: str, spec: Any) -> tuple[Encoding | None, str | None]:
    """Return the encoding (None for the dtype's default) and, for 16-bit files, a message that reports it."""
    encoding = _read_tagged_encoding(path, file_format, spec)
    if spec.format != oiio.UINT16:
        return encoding, None
    if encoding:
        return encoding, f"16-bit files tagged {encoding.name} were decoded as tagged"
    if file_format in ("dpx", "jpeg2000") and spec.nchannels >= 3:
        return SRGB, "color DPX and JPEG 2000 files without a transfer function were read as sRGB"
    return None, "16-bit files without a color space tag were read as linear"


def _read_rows(file: Any, spec: Any, subimage_index: int, rows: range, channels: range) -> np.ndarray:
    """Return (len(rows), W, len(channels)) encoded values as uint8, uint16 or float32."""
    pixel_type = spec.format if spec.format in (oiio.UINT8, oiio.UINT16) else oiio.FLOAT
    x_bounds = (spec.x, spec.x + spec.width)
    y_bounds = (spec.y + rows.start, spec.y + rows.stop)
    channel_bounds = (channels.start, channels.stop)
    if spec.tile_width:
        encoded = file.read_tiles(subimage_index, 0, *x_bounds, *y_bounds, 0, 1, *channel_bounds, pixel_type)
    else:
        encoded = file.read_scanlines(subimage_index, 0, *y_bounds, 0, *channel_bounds, pixel_type)
    if encoded is None or (file.has_error and file.format_name() != "jpeg"):
        raise make_decode_error(file.geterror())
    return encoded.reshape(-1, spec.width, len(channels))


def _split_rows(spec: Any) -> list[range]:
    """Split the rows into strips of about CHUNK_PIXELS, aligned to tile boundaries."""
    alignment = spec.tile_height or 32
    row_count = alignment * max(1, CHUNK_PIXELS // (alignment * spec.width))
    return [range(top, min(top + row_count, spec.height)) for top in range(0, spec.height, row_count)]


def _get_chromaticities(spec: Any) -> tuple[float, ...] | None:
    primaries_code = (spec.getattribute("CICP") or [0])[0]
    return spec.getattribute("chromaticities") or CICP_PRIMARIES.get(primaries_code)


def _decode_pixels(file: Any, spec: Any, channels: ColorChannels, encoding: Encoding | None) -> np.ndarray:
    """Decode to linear float32 (H, W, 1|3) in strips, so that only the result's memory grows with the image."""
    used_indices = [index for index in (*channels.color_indices, channels.alpha_index) if index is not None]
    channel_range = range(min(used_indices), max(used_indices) + 1)
    color_offsets = [index - channel_range.start for index in channels.color_indices]
    is_sliceable = color_offsets == list(range(len(color_offsets)))
    chromaticities = _get_chromaticities(spec)
    # OpenImageIO inverts WhiteIsZero files only up to 8 bits.
    is_white_zero = spec.getattribute("tiff:PhotometricInterpretation") == _PHOTOMETRIC_WHITE_IS_ZERO
    needs_inversion = is_white_zero and spec.format.size() > 1
    has_straight_alpha = (
        spec.get_int_attribute("oiio:UnassociatedAlpha") or file.format_name() in _STRAIGHT_ALPHA_FORMATS
    )
    has_visible_pixels = channels.alpha_index is None
    pixels = np.empty((spec.height, spec.width, len(color_offsets)), np.float32)
    for rows in _split_rows(spec):
        encoded = _read_rows(file, spec, channels.subimage_index, rows, channel_range)
        color = encoded[..., : len(color_offsets)] if is_sliceable else encoded[..., color_offsets]
        if needs_inversion:
            color = ~color if color.dtype == np.uint16 else 1 - color
        strip = pixels[rows.start : rows.stop]
        strip[:] = convert_primaries(linearize(color, encoding), chromaticities)
        if channels.alpha_index is not None:
            alpha = encoded[..., channels.alpha_index - channel_range.start]
            has_visible_pixels = has_visible_pixels or bool(alpha.any())
            if has_straight_alpha:
                strip *= linearize(alpha, LINEAR)[..., None]
            elif not alpha.all():  # The color should be premultiplied, but masks are often attached without that.
                strip[alpha == 0] = 0
    if has_visible_pixels:
        return pixels
    # An alpha channel that is 0 everywhere is treated as uninitialized.
    return _decode_pixels(file, spec, replace(channels, alpha_index=None), encoding)


def _decode_logluv(path: Path) -> np.ndarray:
    """Decode with OpenCV, which preserves the dynamic range. OpenImageIO clips LogLuv data to 8 bits."""
    bgr = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if bgr is None or bgr.dtype != np.float32:
        raise InputError("the LogLuv data cannot be decoded; export it as float TIFF or EXR")
    return np.ascontiguousarray(np.atleast_3d(bgr)[..., ::-1])


def _count_images(path: Path, file_format: str, spec: Any) -> int:
    if file_format == "jpeg":
        return jpeg.count_views(path)
    if file_format == "png":
        with path.open("rb") as file:
            chunk_type, _ = next(find_chunks(file, (b"acTL", b"IDAT")), (None, 0))
            return int.from_bytes(file.read(4)) if chunk_type == b"acTL" else 1
    return spec.get_int_attribute("oiio:subimages", 1)


def _find_main_image(path: Path, file: Any) -> tuple[Any, ColorChannels, list[str]]:
    """Return the main image's ImageSpec and channels, and warnings about the images that are not read."""
    specs = [file.spec(0, 0)]
    file_format = file.format_name()
    if file_format not in ("openexr", "tiff") and not specs[0].get_int_attribute("oiio:Movie"):
        channels = find_color_channels(specs)
        return specs[0], channels, make_unread_image_warnings(_count_images(path, file_format, specs[0]))
    while file.seek_subimage(len(specs), 0):
        specs.append(file.spec(len(specs), 0))
    file.geterror()  # Discards errors in tags and other pages. Errors in the main image recur when it is decoded.
    if file_format == "openexr":
        channels = find_color_channels(specs)
        return specs[channels.subimage_index], channels, []
    if page_indices := find_full_resolution_pages(specs):
        page_index = page_indices[0]
        warnings = make_unread_image_warnings(len(page_indices))
    else:
        page_index = 0
        warnings = ["only the preview could be read; export the full-resolution image"]
    channels = replace(find_color_channels([specs[page_index]]), subimage_index=page_index)
    return specs[page_index], channels, warnings


def _read_raster_metadata(path: Path, file_format: str, spec: Any) -> Metadata:
    with path.open("rb") as file:
        metadata = read_metadata(file) or parse_spec_attributes(spec)
    # libjxl has already applied the orientation.
    return replace_orientation(metadata, 1) if file_format == "jpegxl" else metadata


@contextmanager
def _open_raster(path: Path) -> Iterator[Any]:
    config = oiio.ImageSpec()
    config.attribute("oiio:UnassociatedAlpha", 1)
    file = oiio.ImageInput.open(str(path), config)
    if file is None:
        raise make_decode_error(oiio.geterror(), "not a readable image")
    try:
        yield file
    finally:
        file.geterror()  # OpenImageIO prints unretrieved errors at exit.
        file.close()


def read_raster_alpha(path: Path) -> np.ndarray | None:
    """Return the (H, W) mask of pixels with nonzero alpha, or None if the header lists no alpha channel."""
    with _open_raster(path) as file:
        spec, channels, _ = _find_main_image(path, file)
        if channels.alpha_index is None:
            return None
        check_image_size(spec.width, spec.height)
        alpha_channel = range(channels.alpha_index, channels.alpha_index + 1)
        strips = (_read_rows(file, spec, channels.subimage_index, rows, alpha_channel) for rows in _split_rows(spec))
        return np.concatenate([strip[..., 0] != 0 for strip in strips])


def _may_have_offset(file_format: str, spec: Any, channel_count: int) -> bool:
    """Whether the file may hold uncalibrated sensor values. In color EXR, Radiance and PFM files, 0 is black."""
    is_integer = spec.format not in (oiio.HALF, oiio.FLOAT, oiio.DOUBLE)
    return spec.format != oiio.UINT8 and (channel_count == 1 or is_integer or file_format == "tiff")


def _remove_offset(pixels: np.ndarray) -> bool:
    import torch  # Imported lazily, so that reading 8-bit files and masks does not load it.

    from dotmo.io.offset import remove_offset

    return bool(remove_offset(torch.from_numpy(pixels)))


def read_raster(path: Path, encoding: Encoding | None, keep_offset: bool) -> DecodedImage:
    """Decode a file's main image to linear light. The arguments and the result are those of `read_image`."""
    assumption = None
    with _open_raster(path) as file:
        file_format = file.format_name()
        spec, channels, warnings = _find_main_image(path, file)
        check_image_size(spec.width, spec.height)
        metadata = _read_raster_metadata(path, file_format, spec)
        if spec.get_string_attribute("compression").startswith("sgilog"):
            return DecodedImage(_decode_logluv(path), metadata, warnings=warnings)
        if encoding is None:
            encoding, assumption = _select_encoding(path, file_format, spec)
        pixels = _decode_pixels(file, spec, channels, encoding)
        if file_format == "jpeg" and (file.geterror() or jpeg.has_trailing_zeros(path)):
            jpeg.check_complete(path)
    if spec.format not in (oiio.UINT8, oiio.UINT16):
        check_radiance_values(pixels)
    should_check_offset = not keep_offset and encoding is None and _may_have_offset(file_format, spec, pixels.shape[2])
    if should_check_offset and _remove_offset(pixels):
        assumption = "low-contrast files had their offset (a black level or a thermal baseline) subtracted"
    is_nonlinear = encoding is not LINEAR if encoding else spec.format == oiio.UINT8
    return DecodedImage(pixels, metadata, assumption, warnings, is_display_referred=is_nonlinear)
