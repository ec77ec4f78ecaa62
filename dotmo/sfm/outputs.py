"""Publishes a reconstruction to its destination. Only files that dotmo wrote are ever replaced."""

import filecmp
import shutil
from collections.abc import Mapping
from contextlib import suppress
from hashlib import file_digest
from pathlib import Path

from dotmo.io.ownership import MANIFEST_NAME, check_overwrite, hash_file, is_in_manifest, record_ownership
from dotmo.sfm.inputs import PreparedImages, ReconstructionInputs
from dotmo.sfm.published_images import ImageManifest, list_image_directories
from dotmo.sfm.reconstructor import ReconstructionResult
from dotmo.sfm.records import DATABASE_NAME, POINT_CLOUD_NAME, SPARSE_NAME
from dotmo.sfm.workspace import WORKSPACE_NAME

REPORT_NAME = "report.html"
OVERWRITE_ADVICE = "move it, or choose another output directory"
SQLITE_HEADER_BYTES = 100
MODEL_FILE_STEMS = ("cameras", "images", "points3D", "rigs", "frames")


def find_model_files(directory: Path) -> list[Path]:
    """List the model files under `directory/sparse`, including text models, which a new binary model would shadow."""
    paths = sorted((directory / SPARSE_NAME).rglob("*"))
    return [path for path in paths if path.stem in MODEL_FILE_STEMS and path.suffix in (".bin", ".txt")]


def _hash_database_tables(database_path: Path) -> bytes:
    with database_path.open("rb") as file:
        file.seek(SQLITE_HEADER_BYTES)
        return file_digest(file, "sha256").digest()


def _restore_database_ownership(destination: Path) -> None:
    """COLMAP increments a counter in the header whenever it opens a database. That does not count as a user's edit."""
    database_path = destination / DATABASE_NAME
    if not database_path.is_file() or is_in_manifest(database_path):
        return
    for staged_path in (destination / WORKSPACE_NAME).glob(f"verification-*/{DATABASE_NAME}"):
        if _hash_database_tables(database_path) == _hash_database_tables(staged_path):
            record_ownership(database_path, hash_file(database_path))


def _list_image_sources(images: PreparedImages) -> dict[Path, Path]:
    """Return the staged images by target path. There are none if the model refers to the input files."""
    names = images.original.names if images.converted_count else []
    return {images.image_directory / name: images.original.directory / name for name in names}


def check_outputs_replaceable(destination: Path, images: PreparedImages | None = None) -> None:
    """Raise InputError if publishing a model, and `images` if given, would replace a file of the user's."""
    _restore_database_ownership(destination)
    other_paths = [destination / name for name in (DATABASE_NAME, POINT_CLOUD_NAME, REPORT_NAME)]
    check_overwrite(*find_model_files(destination), *other_paths, remedy=OVERWRITE_ADVICE)
    if images:
        ImageManifest(destination).check_overwrite(_list_image_sources(images), OVERWRITE_ADVICE)


def _replace_files(sources: Mapping[Path, Path], staging_directory: Path) -> None:
    """Copy every source before the first target is replaced, so that a full disk cannot mix two runs' files."""
    staging_directory.mkdir(exist_ok=True)
    try:
        staged_paths = {}
        for index, (target, source) in enumerate(sources.items()):
            if not (target.is_file() and filecmp.cmp(source, target, shallow=False)):
                staged_paths[target] = shutil.copyfile(source, staging_directory / str(index))
                target.parent.mkdir(parents=True, exist_ok=True)
        for target, staged_path in staged_paths.items():
            shutil.move(staged_path, target)
    finally:
        shutil.rmtree(staging_directory)


def _remove_stale_models(destination: Path, sources: Mapping[Path, Path]) -> None:
    stale_paths = [path for path in find_model_files(destination) if path not in sources]
    for path in stale_paths:
        path.unlink()
    for directory in {path.parent for path in stale_paths} - {path.parent for path in sources}:
        with suppress(OSError):  # A directory that holds files of the user's is kept.
            (directory / MANIFEST_NAME).unlink()
            directory.rmdir()


def publish_result(result: ReconstructionResult, inputs: ReconstructionInputs, images: PreparedImages) -> None:
    """Replace the models, database and images in the destination, and delete those that only an earlier run had.

    Args:
        result: Result with at least one model.
        inputs: The run's inputs and destination.
        images: The images that `result` was computed from.
    """
    destination = inputs.destination
    check_outputs_replaceable(destination, images)  # Hours may have passed since the first check.
    model_paths = [*find_model_files(result.model_directory), result.model_directory / POINT_CLOUD_NAME]
    sources = {destination / path.relative_to(result.model_directory): path for path in model_paths}
    sources[destination / DATABASE_NAME] = result.database_path
    for target, source in sources.items():
        record_ownership(target, hash_file(source))
    image_sources = _list_image_sources(images)
    manifest = ImageManifest(destination)
    manifest.record_images(image_sources)
    _replace_files(image_sources | sources, inputs.work_directory / "publish")
    _remove_stale_models(destination, sources)
    retained_paths = {path.resolve() for path in (*image_sources, *inputs.input_paths)}
    for directory in list_image_directories(inputs.source, destination):
        manifest.remove_stale_images(directory, retained_paths)
