"""Keypoint masks: the user's mask files and the images' alpha channels, combined into COLMAP's 8-bit format."""

from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

import numpy as np
import OpenImageIO as oiio

from dotmo.errors import InputError
from dotmo.io.decoded_image import make_decode_error
from dotmo.io.metadata import read_header
from dotmo.io.read import read_alpha_mask
from dotmo.io.write import write_image


def find_mask(masks: Path, image_name: Path) -> Path:
    """Find the user's mask for one image. Raises InputError if there is none.

    Args:
        masks: One mask file for all images, or a directory with one for each.
        image_name: Path of the image relative to the input directory.

    Returns:
        `masks` itself, or for "a.jpg" the file "a.jpg.png" or "a.png" under it.
    """
    if masks.is_file():
        return masks
    if not masks.is_dir():
        raise InputError(f"{masks}: no such file or directory; check --masks")
    default_path = masks / f"{image_name}.png"
    for candidate in (default_path, masks / image_name.with_suffix(".png")):
        if candidate.is_file():
            return candidate
    raise InputError(f"{default_path}: missing; every image needs a mask, all white if nothing is excluded")


def validate_mask_size(mask_path: Path, size: tuple[int, int]) -> None:
    """Raise InputError unless the mask has `size` (width, height). COLMAP would exclude all pixels beyond its edge."""
    header = read_header(mask_path)
    if header is None or (header.width, header.height) != size:
        raise InputError(f"{mask_path}: not an image of {size[0]}×{size[1]}, the stored size of its input image")


def read_mask(path: Path) -> np.ndarray:
    """Read a mask file of any bit depth.

    Args:
        path: Gray or color image, with or without alpha.

    Returns:
        A boolean (H, W) array, False where the pixel is 0 or transparent. If every pixel is 0, alpha alone decides.
    """
    config = oiio.ImageSpec()
    config.attribute("oiio:UnassociatedAlpha", 1)
    image = oiio.ImageBuf(str(path), 0, 0, config)
    if not image.read(force=True):
        raise InputError(f"{path}: {make_decode_error(image.geterror())}")
    color_channel_count = 1 if image.nchannels < 3 else 3
    is_nonzero = image.get_pixels(image.spec().format)[..., :color_channel_count].any(axis=2)
    is_opaque = read_alpha_mask(path)
    if is_opaque is None:
        return is_nonzero
    return is_nonzero & is_opaque if is_nonzero.any() else is_opaque


class MaskWriter:
    """Writes one PNG of 0 and 255 for each distinct mask, named after its contents."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._converted_paths: dict[Path, Path] = {}

    def write_mask(self, mask: np.ndarray) -> Path:
        """Write a boolean (H, W) mask and return its path."""
        digest = sha256(repr(mask.shape).encode() + np.packbits(mask).tobytes()).hexdigest()
        path = self.directory / f"{digest}.png"
        write_image(path, mask * np.uint8(255))
        return path

    def combine_masks(self, mask_path: Path | None, source_paths: Sequence[Path]) -> Path | None:
        """Intersect one image's mask file with its alpha channel.

        Args:
            mask_path: The user's mask, of the image's size.
            source_paths: The image's file, or each exposure of its bracket.

        Returns:
            The mask file to give to COLMAP, or None if there is no mask file and no transparent pixel.
        """
        masks = [mask for mask in map(read_alpha_mask, source_paths) if mask is not None and not mask.all()]
        if mask_path and not masks:
            if mask_path not in self._converted_paths:
                self._converted_paths[mask_path] = self.write_mask(read_mask(mask_path))
            return self._converted_paths[mask_path]
        if mask_path:
            masks.append(read_mask(mask_path))
        return self.write_mask(np.all(masks, axis=0)) if masks else None
