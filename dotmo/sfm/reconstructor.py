"""Runs COLMAP's stages in order, on the original images and optionally the mapped ones."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
from tqdm import tqdm

from dotmo.errors import InputError
from dotmo.io.ownership import hash_file
from dotmo.pipeline.messages import WarningHandler
from dotmo.sfm.process import call_worker
from dotmo.sfm.records import DATABASE_NAME, ImageSet, ReconstructionSettings, ReconstructionSummary
from dotmo.sfm.workspace import Workspace, read_stage_id

MAX_EXHAUSTIVE_IMAGE_COUNT = 300
FAILURE_ADVICE = "check the free memory and disk space, then run again to resume from this stage"


@dataclass
class ReconstructionResult:
    """A finished reconstruction. Its paths are in the workspace."""

    summary: ReconstructionSummary
    database_path: Path
    model_directory: Path  # Holds sparse/ and points.ply if there is a model.


def _hash_images(images: ImageSet) -> list[tuple[str, str, str | None]]:
    return [
        (name, hash_file(images.directory / name), hash_file(mask_path) if mask_path else None)
        for name, mask_path in images.mask_paths.items()
    ]


class Reconstructor:
    """Runs each stage in its own process, and skips those whose results are in the workspace.

    Args:
        workspace: Cache of finished stages.
        settings: Settings for COLMAP.
        warn: Receives a message if the pairing is selected automatically and is not exhaustive.
    """

    def __init__(self, workspace: Workspace, settings: ReconstructionSettings, warn: WarningHandler) -> None:
        self.workspace = workspace
        self.settings = settings
        self.warn = warn
        self.thread_count = cv2.getNumberOfCPUs()  # COLMAP's default ignores the CPU limits of jobs and containers.
        self.pairing = settings.pairing

    def _call_colmap(self, function_name: str, *arguments: object, progress_bar: tqdm | None = None) -> Any:
        target = f"dotmo.sfm.colmap.{function_name}"
        return call_worker(
            target, *arguments, about=self.workspace.directory, remedy=FAILURE_ADVICE, progress_bar=progress_bar
        )

    def _run_stage(
        self,
        name: str,
        cache_key: object,
        function_name: str,
        *arguments: object,
        output_name: str = DATABASE_NAME,
        step_count: int = 1,
    ) -> Path:
        """Call `function_name(output_path, *arguments, thread_count)` unless it is cached. Returns `output_path`."""

        def compute_stage(directory: Path) -> None:
            with tqdm(desc=name, total=step_count, unit="step", disable=None) as progress_bar:
                output_path = directory / output_name
                self._call_colmap(function_name, output_path, *arguments, self.thread_count, progress_bar=progress_bar)
                progress_bar.update(progress_bar.total - progress_bar.n)

        return self.workspace.run_stage(name, cache_key, compute_stage) / output_name

    def _count_gps_positions(self, features_path: Path) -> int:
        return self._call_colmap("features.count_gps_positions", features_path)

    def _select_pairing(self, features_path: Path, image_count: int) -> str:
        if self.pairing is None and image_count > MAX_EXHAUSTIVE_IMAGE_COUNT:
            position_count = self._count_gps_positions(features_path)
            self.pairing = "spatial" if 2 * position_count >= image_count else "sequential"
            criterion = "by GPS and in name order" if self.pairing == "spatial" else "in name order"
            self.warn(
                f"{image_count} images: {self.pairing} matching, of neighbors {criterion}; "
                "--pairs exhaustive matches every pair"
            )
        elif self.settings.pairing == "spatial" and not self._count_gps_positions(features_path):
            raise InputError("--pairs spatial: no image has a GPS position; choose sequential or exhaustive")
        return self.pairing or "exhaustive"

    def _extract_and_match(self, images: ImageSet, is_mapped: bool) -> Path:
        """Return the path of a database with the keypoints and unverified matches of `images`."""
        settings = self.settings
        # A stored name: it starts the stage's directory name, by which the stale results of earlier runs are deleted.
        prefix = "mapped" if is_mapped else "plain"
        module_name = "features" if settings.features == "sift" else settings.features
        weights_digest = settings.weights_path and hash_file(Path(settings.weights_path))
        features_path = self._run_stage(
            f"{prefix} features",
            (_hash_images(images), settings.single_camera, settings.intrinsics, settings.features, weights_digest),
            f"{module_name}.extract_features",
            images,
            is_mapped,
            settings,
            step_count=len(images.names),
        )
        pairing = self._select_pairing(features_path, len(images.names))
        cache_key = (read_stage_id(features_path.parent), pairing)
        return self._run_stage(
            f"{prefix} matches", cache_key, f"{module_name}.match_features", features_path, pairing, settings
        )

    def reconstruct(self, original_images: ImageSet, mapped_images: ImageSet | None) -> ReconstructionResult:
        """Extract, match, verify and run the incremental mapper.

        Args:
            original_images: The images that the models refer to.
            mapped_images: Tone-mapped versions, whose matches are added. With None, this is stock COLMAP.

        Returns:
            The result, which may have no model.
        """
        original_path = self._extract_and_match(original_images, is_mapped=False)
        mapped_path = self._extract_and_match(mapped_images, is_mapped=True) if mapped_images else None
        seed = self.settings.seed
        prefix = "" if mapped_images else "stock "
        cache_key = (read_stage_id(original_path.parent), mapped_path and read_stage_id(mapped_path.parent), seed)
        database_path = self._run_stage(
            f"{prefix}verification", cache_key, "merging.merge_and_verify", original_path, mapped_path, seed
        )
        model_directory = self._run_stage(
            f"{prefix}model",
            read_stage_id(database_path.parent),
            "mapper.build_models",
            database_path,
            original_path,
            original_images.directory,
            self.settings,
            output_name="",
            step_count=len(original_images.names),
        )
        summary = self._call_colmap("summary.summarize_reconstruction", model_directory, database_path, original_path)
        return ReconstructionResult(summary, database_path, model_directory)
