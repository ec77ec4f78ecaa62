"""Conversion of the image types that the Python API accepts to a linear float32 batch."""

import os
import warnings
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from dotmo.errors import InputError
from dotmo.io.color import LINEAR, SRGB, linearize, parse_encoding
from dotmo.io.offset import remove_offset
from dotmo.io.read import read_image

ImageLike = str | os.PathLike[str] | np.ndarray | Tensor | Image.Image

# Pillow modes whose samples are gray or RGB values and need no conversion.
_DIRECT_MODES = ("L", "RGB", "I", "F", "I;16", "I;16L", "I;16B", "I;16N")


def _convert_pillow_image(image: Image.Image) -> np.ndarray:
    has_color_key = image.mode in ("L", "RGB") and image.has_transparency_data
    if image.mode in _DIRECT_MODES and not has_color_key:
        return np.asarray(image)
    if image.mode == "La":
        image = image.convert("LA")
    return np.asarray(image.convert("RGBA"))


def _linearize_tensor(encoded: Tensor, encoding_name: str | None) -> Tensor:
    """Equivalent of the NumPy decoding that runs on the tensor's device."""
    encoding = parse_encoding(encoding_name) if encoding_name else None
    if encoded.dtype in (torch.uint8, torch.uint16):
        code_values = np.arange(256**encoded.itemsize, dtype=f"u{encoded.itemsize}")
        lookup_table = torch.from_numpy(linearize(code_values, encoding)).to(encoded.device)
        return lookup_table[encoded.int()]
    values = encoded.float() if encoded.is_floating_point() else encoded.float() / torch.iinfo(encoded.dtype).max
    if encoding_name is None or encoding is LINEAR:
        return values
    if encoding is SRGB:
        return torch.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)
    return values.clamp_min(0) ** float(encoding_name)


def _linearize_to_tensor(encoded: np.ndarray | Tensor, encoding_name: str | None) -> Tensor:
    if isinstance(encoded, Tensor):
        return _linearize_tensor(encoded.detach(), encoding_name)
    linear = linearize(encoded, parse_encoding(encoding_name) if encoding_name else None)
    return torch.from_numpy(np.require(linear, requirements=["C", "W"]))


def _is_high_bit_depth_integer(encoded: np.ndarray | Tensor) -> bool:
    is_float = encoded.is_floating_point() if isinstance(encoded, Tensor) else encoded.dtype.kind == "f"
    return not is_float and encoded.itemsize > 1


def _validate_array(image: np.ndarray | Tensor) -> np.ndarray | Tensor:
    """Check the dtype and shape, and return `image` as (H, W, C)."""
    if isinstance(image, Tensor):
        is_real_valued = image.dtype != torch.bool and not image.is_complex()
    else:
        image = np.asarray(image)
        is_real_valued = image.dtype.kind in "uif"
    shape = tuple(image.shape)
    if not is_real_valued or len(shape) < 2 or 0 in shape or shape[2:] not in ((), (1,), (2,), (3,), (4,)):
        raise InputError(
            "image must be an integer or float array of shape (H, W), (H, W, 3) or (H, W, 4), "
            f"got dtype {image.dtype} and shape {shape}"
        )
    return image if image.ndim == 3 else image[..., None]


def make_linear_batch(image: ImageLike, bgr: bool = False, encoding: str | None = None) -> Tensor:
    """Decode an image to a batch of size 1. Transparent pixels become black, as they do in files.

    Args:
        image: A path, a Pillow image, or an (H, W) or (H, W, 1 to 4) array or tensor. A second or fourth channel is
            straight alpha.
        bgr: Whether an array or tensor has BGR channel order.
        encoding: "linear", "srgb" or a gamma such as "2.2". By default, uint8 is sRGB and other dtypes are linear.

    Returns:
        Linear float32 (1, 1|3, H, W) in RGB order. A tensor stays on its device.
    """
    if isinstance(image, str | os.PathLike):
        decoded = read_image(Path(image), parse_encoding(encoding) if encoding else None)
        for message in decoded.warnings:
            warnings.warn(message, stacklevel=3)
        return torch.from_numpy(decoded.pixels).permute(2, 0, 1)[None]
    if isinstance(image, Image.Image):
        image = _convert_pillow_image(image)
        bgr = False
    encoded = _validate_array(image)
    color_channel_count = 3 if encoded.shape[2] >= 3 else 1
    linear = _linearize_to_tensor(encoded[..., :color_channel_count], encoding)
    if encoded.shape[2] > color_channel_count:
        linear = linear * _linearize_to_tensor(encoded[..., color_channel_count:], "linear")
    if encoding is None and _is_high_bit_depth_integer(encoded):
        remove_offset(linear)
    return (linear.flip(2) if bgr else linear).permute(2, 0, 1)[None]
