"""Merges the matches of the original and the mapped images into one database, and verifies them.

In the merged database, each image's mapped keypoints follow its original keypoints.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pycolmap

from dotmo.sfm.colmap.backdrop import remove_backdrop_matches
from dotmo.sfm.duplicates import filter_one_to_one, find_duplicate_matches


@dataclass
class _MergedImage:
    image_id: int
    mapped_id: int  # Its id in the database of the mapped images.
    original_count: int  # The number of original keypoints.
    positions: np.ndarray  # (N, 2) pixel coordinates of all keypoints.
    canonical_indices: np.ndarray  # (N,) the index of the original keypoint that each duplicates, or else its own.
    downsampling_factor: float  # Of the original image, during extraction.


def _append_keypoints(merged: pycolmap.Database, mapped: pycolmap.Database) -> dict[int, _MergedImage]:
    """Return the images by their id in `mapped`."""
    mapped_ids = {Path(image.name).with_suffix(""): image.image_id for image in mapped.read_all_images()}
    max_side = pycolmap.FeatureExtractionOptions().eff_max_image_size()
    images = {}
    for image in merged.read_all_images():
        if mapped_id := mapped_ids.get(Path(image.name).with_suffix("")):
            original_keypoints = merged.read_keypoints(image.image_id)
            keypoints = np.vstack([original_keypoints, mapped.read_keypoints(mapped_id)])
            merged.update_keypoints(image.image_id, keypoints)
            camera = merged.read_camera(image.camera_id)
            images[mapped_id] = _MergedImage(
                image_id=image.image_id,
                mapped_id=mapped_id,
                original_count=len(original_keypoints),
                positions=keypoints[:, :2].copy(),
                canonical_indices=np.arange(len(keypoints), dtype=np.uint32),
                downsampling_factor=max(1, camera.width / max_side, camera.height / max_side),
            )
    return images


def _gather_endpoints(image0: _MergedImage, image1: _MergedImage, matches: np.ndarray) -> np.ndarray:
    return np.hstack([image0.positions[matches[:, 0]], image1.positions[matches[:, 1]]])


def _append_matches(merged: pycolmap.Database, mapped: pycolmap.Database) -> None:
    """Where a mapped match duplicates an original one, the original keypoints replace the mapped ones in all pairs.

    Only dropping the duplicate would disconnect a night view from the tracks of two day views.
    """
    images = _append_keypoints(merged, mapped)
    id_pairs = map(pycolmap.pair_id_to_image_pair, mapped.read_num_matches()[0])
    image_pairs = [(images[id0], images[id1]) for id0, id1 in id_pairs if id0 in images and id1 in images]

    def read_matches(image0: _MergedImage, image1: _MergedImage) -> tuple[np.ndarray, np.ndarray]:
        index_offsets = np.array([image0.original_count, image1.original_count])
        mapped_matches = mapped.read_matches(image0.mapped_id, image1.mapped_id) + index_offsets
        return mapped_matches, merged.read_matches(image0.image_id, image1.image_id)

    for image0, image1 in image_pairs:
        mapped_matches, original_matches = read_matches(image0, image1)
        mapped_indices, original_indices = find_duplicate_matches(
            _gather_endpoints(image0, image1, mapped_matches),
            _gather_endpoints(image0, image1, original_matches),
            max(image0.downsampling_factor, image1.downsampling_factor),
        )
        image0.canonical_indices[mapped_matches[mapped_indices, 0]] = original_matches[original_indices, 0]
        image1.canonical_indices[mapped_matches[mapped_indices, 1]] = original_matches[original_indices, 1]
    for image0, image1 in image_pairs:
        mapped_matches, original_matches = read_matches(image0, image1)
        canonical_matches = np.column_stack(
            [image0.canonical_indices[mapped_matches[:, 0]], image1.canonical_indices[mapped_matches[:, 1]]]
        )
        matches = filter_one_to_one(np.vstack([original_matches, canonical_matches]))
        merged.delete_matches(image0.image_id, image1.image_id)
        merged.write_matches(image0.image_id, image1.image_id, matches)


def merge_and_verify(
    database_path: Path, original_path: Path, mapped_path: Path | None, seed: int, thread_count: int
) -> None:
    """Merge two databases of unverified matches and run COLMAP's geometric verification.

    Args:
        database_path: Database to create.
        original_path: Database of the original images.
        mapped_path: Database of the mapped images. With None, the original matches are only verified.
        seed: RANSAC seed.
        thread_count: Number of threads.
    """
    shutil.copyfile(original_path, database_path)
    if mapped_path:
        with (
            pycolmap.Database.open(database_path) as merged,
            pycolmap.Database.open(mapped_path) as mapped,
            pycolmap.DatabaseTransaction(merged),
        ):
            _append_matches(merged, mapped)
            remove_backdrop_matches(merged, seed)
    geometry_options = pycolmap.TwoViewGeometryOptions(ransac={"random_seed": seed})
    verifier_options = pycolmap.GeometricVerifierOptions(num_threads=thread_count)
    pycolmap.geometric_verification(database_path, verifier_options, two_view_geometry_options=geometry_options)


def count_original_keypoints(original_path: Path) -> dict[int, int]:
    """Return the keypoint count by image id. In the merged database, smaller indices are original keypoints."""
    with pycolmap.Database.open(original_path) as database:
        image_ids = [image.image_id for image in database.read_all_images()]
        return {image_id: database.num_keypoints_for_image(image_id) for image_id in image_ids}
