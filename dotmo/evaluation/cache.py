"""On-disk cache of arrays, keyed by their inputs and by the source code that computes them."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cache, partial
from hashlib import sha256
from importlib.metadata import version
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

import dotmo
from dotmo.features.extractor import Extractor
from dotmo.features.keypoints import Features
from dotmo.features.opencv import Keypoints
from dotmo.io.atomic import write_atomically

Arrays = dict[str, np.ndarray]


@cache
def hash_source_files(*patterns: str) -> str:
    """Return the SHA-256 of the files that match the glob `patterns`, relative to the dotmo package."""
    package_directory = Path(dotmo.__file__).parent
    paths = [path for pattern in patterns for path in sorted(package_directory.glob(pattern))]
    return sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


@cache
def hash_module_source(module_name: str) -> str:
    """Return the SHA-256 of a module's source file, without importing the module."""
    spec = find_spec(module_name)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(module_name)
    return sha256(Path(spec.origin).read_bytes()).hexdigest()


def make_cache_key(*parts: object) -> str:
    """Hash `parts` into a cache key. Each part is an array, or a value that its `repr` determines."""
    digest = sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(repr((part.shape, part.dtype.str)).encode() + part.tobytes())
        else:
            digest.update(repr([part]).encode())
    return digest.hexdigest()[:48]


def load_or_compute(cache_directory: Path | None, key: str, compute: Callable[[], Arrays]) -> Arrays:
    """Read a cache entry, or compute and store it.

    Args:
        cache_directory: Directory of the entries. None disables the cache.
        key: Result of `make_cache_key`.
        compute: Called if the entry is missing or corrupt.

    Returns:
        The arrays by name.
    """
    if cache_directory is None:
        return compute()
    path = cache_directory / f"{key}.npz"
    try:
        with np.load(path) as entry:
            return dict(entry)
    except (FileNotFoundError, BadZipFile, EOFError, ValueError):  # A corrupt entry is a cache miss.
        pass
    arrays = compute()
    buffer = BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    write_atomically(path, buffer.getbuffer())
    return arrays


def extract_cached_features(
    extractors: Sequence[Extractor],
    image: np.ndarray,
    valid_mask: np.ndarray | None,
    max_keypoints: int,
    cache_directory: Path | None,
) -> list[Features]:
    """Run several extractors on one image. A detector that they have in common runs once.

    Args:
        extractors: The extractors to run.
        image: uint8 (H, W) gray image.
        valid_mask: (H, W). Keypoints are dropped where it is 0.
        max_keypoints: Number of strongest keypoints to keep.
        cache_directory: None disables the cache.

    Returns:
        The features of each extractor, in order.
    """
    source_hashes = (
        hash_source_files("features/*.py"),
        hash_module_source("dotmo.filters"),
        hash_module_source("dotmo.guidance.patch_sift"),
    )
    input_key = make_cache_key(source_hashes, version("kornia"), version("torch"), image, valid_mask, max_keypoints)
    keypoints_by_detector: dict[str, Keypoints] = {}

    def extract_arrays(extractor: Extractor) -> Arrays:
        detector = repr(extractor.settings["detector"])
        if detector not in keypoints_by_detector:
            keypoints_by_detector[detector] = extractor.detect(image, valid_mask, max_keypoints)
        return asdict(extractor.extract(image, valid_mask, max_keypoints, keypoints_by_detector[detector]))

    features = []
    for extractor in extractors:
        key = make_cache_key(input_key, extractor.compute_fingerprint())
        features.append(Features(**load_or_compute(cache_directory, key, partial(extract_arrays, extractor))))
    return features
