"""The image directory that goes with the published model.

Other tools read every file in it, hidden ones too, so its manifest is kept one level up. An entry has the path as well
as the hash, because a copy has the hash of the user's original.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from dotmo.errors import InputError
from dotmo.io.atomic import write_atomically
from dotmo.io.listing import find_files, is_image_name
from dotmo.io.ownership import MANIFEST_NAME, check_overwrite, hash_file, is_in_manifest

IMAGE_MANIFEST_NAME = ".dotmo-images"
IMAGE_DIRECTORY_NAMES = ("images", "colour")  # The second is used if the first holds the inputs.


def list_image_directories(source: Path, destination: Path) -> list[Path]:
    """List the directories that `reconstruct` may write images to or delete images from, the preferred one first."""
    directories = [destination / name for name in IMAGE_DIRECTORY_NAMES]
    return [directory for directory in directories if not source.resolve().is_relative_to(directory.resolve())]


class ImageManifest:
    """The SHA-256 digests of the images that `reconstruct` published, by path. Two are valid during a replacement."""

    def __init__(self, destination: Path) -> None:
        self.destination = destination
        self.path = destination / IMAGE_MANIFEST_NAME
        self.digests: dict[Path, list[str]] = defaultdict(list)
        with suppress(FileNotFoundError, json.JSONDecodeError):  # Without a manifest, no image is deleted.
            for name, digests in json.loads(self.path.read_bytes()).items():
                self.digests[destination / name] = digests

    def _is_unmodified(self, path: Path) -> bool:
        return path in self.digests and path.is_file() and hash_file(path) in self.digests[path]

    def _save(self) -> None:
        entries = {path.relative_to(self.destination).as_posix(): digests for path, digests in self.digests.items()}
        write_atomically(self.path, json.dumps(entries).encode())

    def check_overwrite(self, paths: Iterable[Path], remedy: str) -> None:
        """Raise InputError if one of `paths` holds a file of the user's, or a published image that was edited."""
        for path in paths:
            if path not in self.digests or not path.is_file() or not path.stat().st_size:
                check_overwrite(path, remedy=remedy)
            elif not self._is_unmodified(path):
                raise InputError(f"{path}: was modified after dotmo wrote it; {remedy}")

    def record_images(self, sources: Mapping[Path, Path]) -> None:
        """Record the files that are about to be published, given by target path."""
        for target, source in sources.items():
            self.digests[target] = sorted({*self.digests[target], hash_file(source)})
        if sources:
            self._save()

    def remove_stale_images(self, directory: Path, retained_paths: Collection[Path]) -> None:
        """Delete the unmodified published images under `directory`, except those in `retained_paths` (resolved)."""
        # Earlier releases recorded the copies of 8-bit originals in a manifest beside them.
        for manifest_path in list(directory.rglob(MANIFEST_NAME)):
            owned_paths = [path for path in manifest_path.parent.iterdir() if path.is_file() and is_in_manifest(path)]
            if all(is_image_name(path.name) for path in owned_paths):
                self.record_images({path: path for path in owned_paths})
                manifest_path.unlink()
        stale_paths = [
            path for path in self.digests if path.is_relative_to(directory) and path.resolve() not in retained_paths
        ]
        for path in stale_paths:
            if self._is_unmodified(path):
                path.unlink()
                with suppress(OSError):  # Stops at the first directory that is not empty.
                    for parent in path.relative_to(self.destination).parents[:-1]:
                        (self.destination / parent).rmdir()
            del self.digests[path]
        if stale_paths:
            self._save()


def find_extra_files(directory: Path, names: Collection[str]) -> list[Path]:
    """List the files under `directory` other than the images `names`, which are relative to it."""
    expected_paths = {directory / name for name in names}
    return [path for path in find_files(directory) if path not in expected_paths]
