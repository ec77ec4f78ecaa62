"""Transfer functions and primaries: conversion of encoded pixel values to linear Rec. 709."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from dotmo.errors import InputError
from dotmo.io.containers import find_chunks

# Chromaticities are the CIE (x, y) of red, green, blue and white.
REC709_CHROMATICITIES = (0.64, 0.33, 0.3, 0.6, 0.15, 0.06, 0.3127, 0.329)
# Rec. 2020 and Display P3, by their ColourPrimaries codes in ITU-T H.273.
CICP_PRIMARIES = {
    9: (0.708, 0.292, 0.17, 0.797, 0.131, 0.046, 0.3127, 0.329),
    12: (0.68, 0.32, 0.265, 0.69, 0.15, 0.06, 0.3127, 0.329),
}


@dataclass(frozen=True)
class Encoding:
    """A transfer function. `decode` maps encoded values in [0, 1] to linear light; `name` appears in messages."""

    name: str
    decode: Callable[[np.ndarray], np.ndarray]


def decode_srgb(values: np.ndarray) -> np.ndarray:
    """Convert sRGB-encoded values in [0, 1] to linear light."""
    return np.where(values <= 0.04045, values / 12.92, ((np.abs(values) + 0.055) / 1.055) ** 2.4)


def encode_srgb(values: np.ndarray) -> np.ndarray:
    """Convert linear values in [0, 1] to sRGB-encoded values."""
    return np.where(values <= 0.0031308, values * 12.92, 1.055 * np.abs(values) ** (1 / 2.4) - 0.055)


def _decode_rec709(values: np.ndarray) -> np.ndarray:
    return np.where(values < 0.081, values / 4.5, ((values + 0.099) / 1.099) ** (1 / 0.45))


def _decode_pq(values: np.ndarray) -> np.ndarray:
    root = values ** (32 / 2523)
    return ((root - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)


def _decode_hlg(values: np.ndarray) -> np.ndarray:
    return np.where(values <= 0.5, values**2 / 3, (np.exp((values - 0.55991073) / 0.17883277) + 0.28466892) / 12)


def _decode_cineon(values: np.ndarray) -> np.ndarray:
    """In 10-bit code values, black is 95, white is 685, and a step of 300 is a factor of 10."""
    black_level = 10 ** ((95 - 685) / 300)
    return (10 ** ((1023 * values - 685) / 300) - black_level).clip(0) / (1 - black_level)


def make_gamma_encoding(exponent: float) -> Encoding:
    """Create a power-law transfer function whose decoding raises values to `exponent`."""
    return Encoding(f"gamma {exponent:.3g}", lambda values: np.maximum(values, 0) ** exponent)


LINEAR = Encoding("linear", lambda values: values)
SRGB = Encoding("sRGB", decode_srgb)
_REC709 = Encoding("Rec. 709", _decode_rec709)
# By their TransferCharacteristics codes in ITU-T H.273.
CICP_ENCODINGS = {
    **dict.fromkeys((1, 6, 14, 15), _REC709),
    4: make_gamma_encoding(2.2),
    5: make_gamma_encoding(2.8),
    8: LINEAR,
    13: SRGB,
    16: Encoding("PQ", _decode_pq),
    17: make_gamma_encoding(2.6),
    18: Encoding("HLG", _decode_hlg),
}


def linearize(encoded: np.ndarray, encoding: Encoding | None = None) -> np.ndarray:
    """Decode pixel values to linear light.

    Args:
        encoded: Array of any shape and numeric dtype. Integers are divided by their dtype's maximum.
        encoding: Transfer function. The default is sRGB for uint8, and linear for other dtypes.

    Returns:
        Float32 array of the same shape. It may share memory with a float32 input.
    """
    encoding = encoding or (SRGB if encoded.dtype == np.uint8 else LINEAR)
    if encoded.dtype.kind == "f":
        return encoding.decode(encoded.astype(np.float32, copy=False)).astype(np.float32, copy=False)
    max_value = np.iinfo(encoded.dtype).max
    if encoded.dtype.kind == "u" and encoded.itemsize <= 2:
        lookup_table = encoding.decode(np.arange(max_value + 1) / max_value).astype(np.float32)
        if encoded.itemsize == 1:
            return cv2.LUT(encoded.reshape(1, -1), lookup_table).reshape(encoded.shape)
        return lookup_table[encoded]
    return encoding.decode(encoded / max_value).astype(np.float32)


def make_narrow_range_encoding(encoding: Encoding, bit_depth: int) -> Encoding:
    """Adapt `encoding` to video range: black is 16 and white is 235, both shifted left by `bit_depth` - 8."""
    scale = (2**bit_depth - 1) / 2 ** (bit_depth - 8)
    return Encoding(
        f"narrow-range {encoding.name}", lambda values: encoding.decode((values * scale - 16).clip(0) / 219)
    )


def get_dpx_encoding(transfer_name: str) -> Encoding | None:
    """Return the encoding for OpenImageIO's name of a DPX transfer characteristic, or None if it is unknown."""
    if transfer_name in ("Printing density", "Logarithmic"):
        return Encoding("Cineon log", _decode_cineon)
    if transfer_name.startswith(("ITU-R", "SMPTE 274", "NTSC", "PAL", "Unspecified video")):
        return _REC709
    return LINEAR if transfer_name == "Linear" else None


def parse_encoding(text: str) -> Encoding:
    """Parse the value of `--encoding`: "linear", "srgb" or a gamma in [0.1, 10]."""
    if text.lower() == "linear":
        return LINEAR
    if text.lower() == "srgb":
        return SRGB
    if text.replace(".", "", 1).isdecimal() and 0.1 <= float(text) <= 10:
        return make_gamma_encoding(float(text))
    raise InputError(f"encoding must be linear, srgb or a gamma from 0.1 to 10, got {text!r}")


def parse_icc_encoding(profile: bytes) -> Encoding:
    """Return the tone reproduction curve of an ICC profile's green or gray channel."""
    try:
        return _parse_icc_curve(profile)
    except (struct.error, ValueError, LookupError):
        raise InputError("the ICC profile has no readable tone curve; specify one with --encoding") from None


def _parse_icc_curve(profile: bytes) -> Encoding:
    (tag_count,) = struct.unpack_from(">I", profile, 128)
    tag_offsets = dict(struct.unpack_from(">4sI", profile, 132 + 12 * index) for index in range(tag_count))
    offset = tag_offsets.get(b"gTRC") or tag_offsets[b"kTRC"]
    if profile[offset : offset + 4] == b"curv":
        (entry_count,) = struct.unpack_from(">I", profile, offset + 8)
        table = np.frombuffer(profile, ">u2", entry_count, offset + 12)
        if entry_count < 2:
            return make_gamma_encoding(table[0] / 256) if entry_count else LINEAR
        return Encoding("ICC curve", lambda values: np.interp(values, np.linspace(0, 1, entry_count), table / 65535))
    # A parametricCurveType. The parameter names are those of the ICC specification.
    (function_type,) = struct.unpack_from(">H", profile, offset + 8)
    parameter_count = (1, 3, 4, 5, 7)[function_type]
    parameters = (np.frombuffer(profile, ">i4", parameter_count, offset + 12) / 65536).tolist()
    g, a, b, c, d, e, f = parameters + [1, 1, 0, 0, 0, 0, 0][parameter_count:]
    if function_type == 2:  # In type 2, c is an offset; in types 3 and 4, it is the slope of the linear segment.
        e = c
        c = 0
    return Encoding("ICC curve", lambda x: np.where(x >= d, np.maximum(a * x + b, 0) ** g + e, c * x + f))


def read_png_encoding(path: Path) -> Encoding | None:
    """Return the encoding that a PNG's sRGB or gAMA chunk declares, or None.

    OpenImageIO cannot be used for this, because it also reports sRGB for untagged files.
    """
    with path.open("rb") as file:
        chunks = {chunk_type: file.read(min(length, 4)) for chunk_type, length in find_chunks(file, (b"sRGB", b"gAMA"))}
    if b"sRGB" in chunks:
        return SRGB
    scaled_gamma = int.from_bytes(chunks.get(b"gAMA", b""))
    return make_gamma_encoding(100_000 / scaled_gamma) if scaled_gamma else None


def _compute_rgb_to_xyz_matrix(chromaticities: tuple[float, ...]) -> np.ndarray:
    x, y = np.reshape(chromaticities, (4, 2)).T
    xyz = np.stack([x, y, 1 - x - y])
    return xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3] / y[3])


def convert_primaries(pixels: np.ndarray, chromaticities: tuple[float, ...] | None) -> np.ndarray:
    """Convert linear RGB to Rec. 709 primaries, preserving luminance.

    Args:
        pixels: Linear float32 (H, W, 1|3).
        chromaticities: The CIE (x, y) of the source's red, green, blue and white, or None for Rec. 709.

    Returns:
        Float32 array of the same shape. It is `pixels` itself for gray images and if `chromaticities` is None.
    """
    if chromaticities is None or pixels.shape[2] != 3:
        return pixels
    rec709_to_xyz = _compute_rgb_to_xyz_matrix(REC709_CHROMATICITIES)
    source_to_rec709 = np.linalg.solve(rec709_to_xyz, _compute_rgb_to_xyz_matrix(chromaticities))
    return cv2.transform(pixels, source_to_rec709.astype(np.float32))
