"""Arrays that stay on disk and are memory-mapped on access, so that memory does not grow with a dataset."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any

import numpy as np

from dotmo.io.atomic import write_atomically

_DIRECTORY_LOCK = Lock()


@dataclass(frozen=True)
class LazyArrays(Sequence[np.ndarray]):
    """A sequence of `.npy` files. Data-loader workers share their pages, and writes to an array stay in memory."""

    paths: Sequence[Path]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return LazyArrays(self.paths[index])
        return np.asarray(np.load(self.paths[index], mmap_mode="c"))


def select_items(items: Sequence[Any], indices: Iterable[int]) -> Sequence[Any]:
    """Return the items at `indices`, without loading them if they are lazy."""
    if isinstance(items, LazyArrays):
        return LazyArrays(select_items(items.paths, indices))
    return [items[index] for index in indices]


def hash_arrays(*arrays: np.ndarray) -> str:
    """Return a hexadecimal digest of the arrays' shapes, types and values."""
    digest = sha256()
    for array in arrays:
        digest.update(repr((array.shape, array.dtype.str)).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:48]


def save_array(path: Path, array: np.ndarray) -> None:
    """Write a `.npy` file atomically."""
    buffer = BytesIO()
    np.save(buffer, array)
    write_atomically(path, buffer.getbuffer())


@cache
def _get_temporary_directory() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="dotmo-frames-")


def spill_array(array: np.ndarray) -> Path:
    """Write an array to a temporary `.npy` file that lasts until the process exits; return its path."""
    # `cache` lets concurrent first calls each create a directory, and all but one of those would be deleted.
    with _DIRECTORY_LOCK:
        directory = _get_temporary_directory().name
    path = Path(directory, f"{hash_arrays(array)}.npy")
    if not path.exists():
        save_array(path, array)
    return path
