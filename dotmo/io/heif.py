"""HEIC and AVIF decoding."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import AvifImagePlugin

from dotmo.errors import InputError, MissingExtraError, import_extra
from dotmo.io.color import (
    CICP_ENCODINGS,
    CICP_PRIMARIES,
    LINEAR,
    SRGB,
    Encoding,
    convert_primaries,
    linearize,
    parse_icc_encoding,
)
from dotmo.io.containers import find_boxes
from dotmo.io.decoded_image import DecodedImage, check_image_size, make_decode_error, make_unread_image_warnings
from dotmo.io.metadata import parse_pillow_info, replace_orientation

_MIN_LIBHEIF_VERSION = (1, 23, 2)  # The release that fixes CVE-2026-84383.
_DECODER_ERRORS = (OSError, RuntimeError, SyntaxError, EOFError, ValueError)
_CICP_UNSPECIFIED = 2


def has_heif_signature(path: Path) -> bool:
    """Identify HEIC and AVIF by content, since phones and their apps write incorrect suffixes."""
    with path.open("rb") as file:
        return file.read(8)[4:] == b"ftyp"


def _convert_to_linear_rec709(
    encoded: np.ndarray, cicp: tuple[int, int], icc_profile: Any, is_premultiplied: bool, encoding: Encoding | None
) -> np.ndarray:
    """`encoded` is (H, W, C): gray or RGB, then optional alpha. The decoders have already expanded narrow range."""
    primaries_code, transfer_code = cicp
    encoding = encoding or CICP_ENCODINGS.get(transfer_code)
    if encoding is None and icc_profile and encoded.dtype != np.uint8:
        encoding = parse_icc_encoding(icc_profile)
    color_channel_count = 3 if encoded.shape[2] >= 3 else 1
    pixels = linearize(encoded[..., :color_channel_count], encoding or SRGB)
    pixels = convert_primaries(pixels, CICP_PRIMARIES.get(primaries_code))
    alpha = encoded[..., color_channel_count:]
    if not is_premultiplied and alpha.any():
        pixels *= linearize(alpha, LINEAR)
    return pixels


def _expand_to_16_bits(encoded: np.ndarray, bit_depth: int) -> np.ndarray:
    """Scale 10- or 12-bit values to the full uint16 range by bit replication. uint8 is unchanged."""
    if encoded.dtype == np.uint8:
        return encoded
    return (encoded << (16 - bit_depth)) | (encoded >> (2 * bit_depth - 16))


def _is_avif(data: bytes) -> bool:
    brands = data[8 : int.from_bytes(data[:4])]
    return b"avif" in brands or b"avis" in brands


def _open_avif(data: bytes) -> AvifImagePlugin.AvifImageFile:
    header = AvifImagePlugin.AvifImageFile(BytesIO(data))
    check_image_size(*header.size)
    return header


def _decode_avif(data: bytes) -> np.ndarray:
    """Decode to (H, W, C) in BGR order. Pillow provides the tags, but only OpenCV keeps more than 8 bits."""
    encoded = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if encoded is None:
        raise make_decode_error("the AV1 data cannot be decoded")
    return np.atleast_3d(encoded)


def _read_avif(data: bytes, encoding: Encoding | None) -> DecodedImage:
    header = _open_avif(data)
    encoded = _decode_avif(data)
    if encoded.shape[2] >= 3:
        encoded[..., :3] = encoded[..., 2::-1].copy()
    boxes = list(find_boxes(BytesIO(data), (b"av1C", b"colr")))  # The primary image's boxes come first.
    is_12_bit = next((payload[2] & 0x20 for box_type, payload in boxes if box_type == b"av1C"), False)
    cicp = next(
        (struct.unpack_from(">HH", payload, 4) for _, payload in boxes if payload[:4] == b"nclx"),
        (_CICP_UNSPECIFIED, _CICP_UNSPECIFIED),
    )
    encoded = _expand_to_16_bits(encoded, 12 if is_12_bit else 10)
    icc_profile = header.info.get("icc_profile")
    pixels = _convert_to_linear_rec709(encoded, cicp, icc_profile, is_premultiplied=False, encoding=encoding)
    metadata = parse_pillow_info(header.info)
    return DecodedImage(
        pixels, metadata, warnings=make_unread_image_warnings(header.n_frames), is_display_referred=True
    )


def _open_heic(data: bytes) -> Any:
    pillow_heif = import_extra("pillow_heif", "heic", "HEIC")
    # The extra's version bound does not apply to a pillow-heif that was installed without the extra.
    version = pillow_heif.libheif_version()
    if tuple(map(int, re.findall(r"\d+", version))) < _MIN_LIBHEIF_VERSION:
        raise MissingExtraError(
            f"HEIC decoding is disabled because libheif {version} has a code execution flaw (CVE-2026-84383): "
            "run `pip install --upgrade pillow-heif`"
        )
    file = pillow_heif.open_heif(BytesIO(data), convert_hdr_to_8bit=False, hdr_to_16bit=False)
    check_image_size(*file.size)
    return file


def _read_heic(data: bytes, encoding: Encoding | None) -> DecodedImage:
    file = _open_heic(data)
    encoded = _expand_to_16_bits(np.atleast_3d(np.asarray(file)), file.info["bit_depth"])
    nclx = file.info.get("nclx_profile", {})
    cicp = (nclx.get("color_primaries", _CICP_UNSPECIFIED), nclx.get("transfer_characteristics", _CICP_UNSPECIFIED))
    pixels = _convert_to_linear_rec709(encoded, cicp, file.info.get("icc_profile"), file.premultiplied_alpha, encoding)
    metadata = replace_orientation(parse_pillow_info(file.info), 1)  # libheif has already applied the rotation.
    return DecodedImage(pixels, metadata, warnings=make_unread_image_warnings(len(file)), is_display_referred=True)


@contextmanager
def _translate_decoder_errors() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DECODER_ERRORS as error:
        raise make_decode_error(error) from None


def read_heif(path: Path, encoding: Encoding | None) -> DecodedImage:
    """Decode the primary image of a HEIC or AVIF file to linear light. `encoding` overrides the file's tags."""
    data = path.read_bytes()
    with _translate_decoder_errors():
        return _read_avif(data, encoding) if _is_avif(data) else _read_heic(data, encoding)


def read_heif_alpha(path: Path) -> np.ndarray | None:
    """Return the (H, W) mask of pixels with nonzero alpha, or None if the header lists no alpha channel."""
    data = path.read_bytes()
    with _translate_decoder_errors():
        if _is_avif(data):
            encoded = _decode_avif(data) if _open_avif(data).has_transparency_data else None
        else:
            file = _open_heic(data)
            encoded = np.asarray(file) if file.has_alpha else None
    return encoded[..., -1] != 0 if encoded is not None and encoded.shape[2] in (2, 4) else None
