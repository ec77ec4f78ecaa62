"""Atomic file writes.

COLMAP imports every file that decodes, under any name, so a partial temporary file must not be decodable either.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

PARTIAL_SUFFIX = ".dotmo-partial"
SIGNATURE_BYTES = 16  # Length of the prefix by which decoders identify a file format.


def _try_write_with_tmpfile(partial_path: Path, data: bytes | memoryview) -> bool:
    """Write an anonymous file and link it once it is complete, so that a killed process leaves no file.

    Returns False where O_TMPFILE is unsupported. Most Linux file systems support it.
    """
    try:
        descriptor = os.open(partial_path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
    except (AttributeError, OSError):
        return False
    with os.fdopen(descriptor, "wb") as file:
        file.write(data)
        file.flush()
        try:
            # os.link follows the symbolic link in /proc only if it is given a directory descriptor.
            os.link(f"/proc/self/fd/{descriptor}", partial_path, src_dir_fd=descriptor)
        except OSError:
            return False
    return True


def _write_signature_last(partial_path: Path, data: bytes | memoryview) -> None:
    """Write the format signature last, so that no decoder accepts the file that a killed process leaves."""
    with partial_path.open("xb") as file:
        file.seek(SIGNATURE_BYTES)
        file.write(data[SIGNATURE_BYTES:])
        file.seek(0)
        file.write(data[:SIGNATURE_BYTES])


def write_atomically(path: Path, data: bytes | memoryview) -> None:
    """Write a file so that readers see either its previous or its complete new contents.

    Any number of processes may write the same path concurrently.

    Args:
        path: Output file. Missing parent directories are created.
        data: The file's contents.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".{uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        if not _try_write_with_tmpfile(partial_path, data):
            _write_signature_last(partial_path, data)
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


@contextmanager
def stage_atomic_write(path: Path) -> Iterator[Path]:
    """Provide an atomic write for libraries that can only write to a path.

    Args:
        path: Output file.

    Yields:
        A path in a temporary directory. Its contents are copied atomically to `path` if the block succeeds.
    """
    with TemporaryDirectory(prefix="dotmo-") as temporary_directory:
        staging_path = Path(temporary_directory, "staged")
        yield staging_path
        write_atomically(path, staging_path.read_bytes())
