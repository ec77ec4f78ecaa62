"""Overwrite protection: commands replace only files that dotmo wrote.

An image is identified by its Software tag, which remains valid when the file is moved. For other files, a hidden
manifest in the same directory lists the hashes of the written contents, so a file that was edited later is protected.
"""

import os
import re
from hashlib import file_digest, sha256
from pathlib import Path

import numpy as np

from dotmo.errors import InputError
from dotmo.io.atomic import write_atomically
from dotmo.io.metadata import read_header
from dotmo.io.suffixes import JPEG_SUFFIXES
from dotmo.io.write import write_image

SOFTWARE_TAG_NAME = "Software"
MANIFEST_NAME = ".dotmo-written"
# Software tag values. The outputs of `dotmo map` have "dotmo" followed by a fingerprint.
RENDER_SOFTWARE_TAG = "dotmo"
FIGURE_SOFTWARE_TAG = "dotmo drawing"
TAGGED_SUFFIXES = JPEG_SUFFIXES | {".png", ".tif", ".tiff", ".exr"}
HEADER_BYTES = 2**17

_OUTPUT_TAG_PATTERN = FIGURE_SOFTWARE_TAG + r"|dotmo [0-9a-f-]{32,}"


def read_software_tag(path: Path) -> str | None:
    """Return the Software tag of an image that dotmo wrote, even if it is truncated, or None for any other file."""
    if path.suffix.lower() not in TAGGED_SUFFIXES or not path.is_file():
        return None
    if (header := read_header(path)) is not None:
        match = re.fullmatch(
            _OUTPUT_TAG_PATTERN + "|" + RENDER_SOFTWARE_TAG, header.get_string_attribute(SOFTWARE_TAG_NAME)
        )
    else:
        with path.open("rb") as file:
            match = re.search(_OUTPUT_TAG_PATTERN, file.read(HEADER_BYTES).decode("latin-1"))
    return match[0] if match else None


def exclude_dotmo_outputs(image_paths: list[Path]) -> list[Path]:
    """Remove dotmo's mapped images and figures from a list of inputs.

    Args:
        image_paths: Image files of one input directory.

    Returns:
        The other images, including rendered frames, which hold radiance. If none would remain, the directory was
        selected deliberately, and `image_paths` is returned unchanged.
    """
    return [path for path in image_paths if read_software_tag(path) in (None, RENDER_SOFTWARE_TAG)] or image_paths


def hash_file(path: Path) -> str:
    """Return the SHA-256 digest of a file's contents, in hexadecimal."""
    with path.open("rb") as file:
        return file_digest(file, sha256).hexdigest()


def is_in_manifest(path: Path) -> bool:
    """Return whether the manifest in the file's directory lists its current contents."""
    manifest_path = path.with_name(MANIFEST_NAME)
    return manifest_path.is_file() and hash_file(path).encode() in manifest_path.read_bytes()


def record_ownership(path: Path, digest: str) -> None:
    """Add a SHA-256 `digest` to the manifest of `path`.

    Call it before writing the file, so that a killed process cannot leave an unlisted output.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(MANIFEST_NAME).open("a") as manifest:
        manifest.write(f"{digest}\n")


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return not os.path.lexists(path)
    # A power failure can leave an output empty.
    return path.stat().st_size == 0 or read_software_tag(path) is not None or is_in_manifest(path)


def check_overwrite(*paths: Path, remedy: str = "move it or choose another output path") -> None:
    """Check that output paths may be written. Call it before any long computation.

    Args:
        *paths: Output files.
        remedy: Instruction that ends the error message.

    Raises:
        InputError: A path exists, and is neither an empty file nor a file that dotmo wrote.
    """
    for path in paths:
        if not _is_replaceable(path):
            raise InputError(f"{path}: exists and was not written by dotmo; {remedy}")


def write_owned_file(path: Path, content: str | bytes) -> None:
    """Write a file atomically and list it in the manifest. Raises if that would overwrite a user's file."""
    check_overwrite(path)
    data = content.encode() if isinstance(content, str) else content
    record_ownership(path, sha256(data).hexdigest())
    write_atomically(path, data)


def write_owned_figure(path: Path, pixels: np.ndarray) -> None:
    """Write a uint8 (H, W) or (H, W, 3) figure with dotmo's tag. Raises if that would overwrite a user's file."""
    check_overwrite(path)
    write_image(path, pixels, {SOFTWARE_TAG_NAME: FIGURE_SOFTWARE_TAG})
