"""A cache of finished stages on disk."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from dotmo import __version__
from dotmo.errors import InputError

WORKSPACE_NAME = "work"
KEY_DIGITS = 24
STAGE_MANIFEST = "stage.json"


def _write_manifest(directory: Path) -> None:
    for log_path in directory.glob("*.db-wal"):  # SQLite reports no error if it cannot merge its log on closing.
        if log_path.stat().st_size:
            raise OSError(f"{log_path.with_suffix('.db')}: the database is incomplete")
    sizes = {path.relative_to(directory).as_posix(): path.stat().st_size for path in directory.rglob("*.*")}
    (directory / STAGE_MANIFEST).write_text(json.dumps({"id": uuid4().hex, "sizes": sizes}))


def _is_stage_complete(directory: Path) -> bool:
    try:
        sizes = json.loads((directory / STAGE_MANIFEST).read_bytes())["sizes"]
        return all((directory / name).stat().st_size == size for name, size in sizes.items())
    except (FileNotFoundError, ValueError):
        return False


def read_stage_id(directory: Path) -> str:
    """Return an identifier that changes whenever the stage is recomputed, as COLMAP's image ids may then change."""
    return json.loads((directory / STAGE_MANIFEST).read_bytes())["id"]


class Workspace:
    """Holds one directory for each stage, which gets its final name only once the stage is complete.

    A stage is recomputed if its cache key changes, or if one of its files no longer has the recorded size.

    Attributes:
        reused_stages: The names of the stages that an earlier run computed, by their directories.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.computed_directories: list[Path] = []
        self.reused_stages: dict[Path, str] = {}

    def run_stage(self, name: str, cache_key: object, compute: Callable[[Path], object]) -> Path:
        """Compute a stage unless it is cached. Results of the same `name` with other keys are deleted.

        Args:
            name: Name of the stage, which starts its directory name.
            cache_key: Built-in values whose repr covers everything that the stage depends on.
            compute: Writes the stage's files into the empty directory that it is given.

        Returns:
            The directory of the complete stage.
        """
        prefix = name.replace(" ", "-")
        digest = sha256(repr((__version__, cache_key)).encode()).hexdigest()[:KEY_DIGITS]
        stage_directory = self.directory / f"{prefix}-{digest}"
        if not _is_stage_complete(stage_directory):
            for stale_directory in self.directory.glob(f"{prefix}-{'[0-9a-f]' * KEY_DIGITS}*"):
                shutil.rmtree(stale_directory)
            # A unique name, because the COLMAP process of a killed run may still be writing.
            partial_directory = self.directory / f"{stage_directory.name}.{uuid4().hex}"
            partial_directory.mkdir(parents=True)
            compute(partial_directory)
            _write_manifest(partial_directory)
            self.computed_directories.append(partial_directory.rename(stage_directory))
        elif stage_directory not in self.computed_directories:
            self.reused_stages[stage_directory] = name
        return stage_directory


@contextmanager
def open_workspace(directory: Path) -> Iterator[Workspace]:
    """Create and lock a workspace. Raises InputError if another process holds the lock."""
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / ".dotmo-lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"{directory}: locked by another run; wait for it, or choose another directory") from None
    with lock:
        yield Workspace(directory)
