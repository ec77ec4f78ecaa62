"""The functions of `features.py` for kornia's ALIKED, since pycolmap's wheels cannot run COLMAP's own."""

import shutil
import sys
from functools import lru_cache
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np
import pycolmap
import torch

from dotmo.config import read_group
from dotmo.features.extractor import load_extractor
from dotmo.features.matching import match_descriptors
from dotmo.sfm.colmap.features import create_camera_options, create_spatial_options, use_natural_order
from dotmo.sfm.records import ImageSet, ReconstructionSettings

MAX_IMAGE_SIDE = 1600
MIN_IMAGE_SIDE = 32
ALIKED_CONFIG = read_group("consumer", "aliked")


def _log_progress(step: int, step_count: int) -> None:
    """Use the format of COLMAP's log, which the progress bar parses."""
    print(f"] Processed file [{step}/{step_count}]", file=sys.stderr)


def _undo_rotation(points: np.ndarray, size: np.ndarray, rotation_count: int) -> np.ndarray:
    """Map (N, 2) points of an image of `size` (width, height) back through `np.rot90(image, rotation_count)`."""
    for _ in range(rotation_count):
        points = np.column_stack([size[1] - points[:, 1], points[:, 0]])
        size = size[::-1]
    return points


def extract_features(
    database_path: Path, images: ImageSet, is_mapped: bool, settings: ReconstructionSettings, thread_count: int
) -> None:
    """Extract from the upright images, as ALIKED is not rotation invariant.

    Args:
        database_path: Database to create. The descriptors are written beside it, as IMAGE_ID.npy.
        images: Images and their masks.
        is_mapped: Unused, since original and mapped images get the same settings.
        settings: Camera settings, device and weights.
        thread_count: Number of torch threads.
    """
    torch.set_num_threads(thread_count)
    device = "cuda" if torch.cuda.is_available() and not settings.cpu_only else "cpu"
    extractor = load_extractor("aliked", {"ALIKED": settings.weights_path}, device)
    camera_mode, reader_options = create_camera_options(settings)
    pycolmap.Database.open(database_path).close()
    pycolmap.import_images(database_path, images.directory, camera_mode, images.names, reader_options)
    with pycolmap.Database.open(database_path) as database:
        rotation_counts = {
            prior.corr_data_id.id: pycolmap.compute_rot90_from_gravity(prior.gravity)
            for prior in database.read_all_pose_priors()
            if prior.has_gravity()
        }
        for step, image in enumerate(database.read_all_images(), 1):
            rotation_count = rotation_counts.get(image.image_id, 0)
            pixels = np.rot90(pycolmap.Bitmap.read(images.directory / image.name, True).to_array(), rotation_count)
            size = np.array(pixels.shape[1::-1])
            input_size = np.maximum(size * min(MAX_IMAGE_SIDE / size.max(), 1), MIN_IMAGE_SIDE).round().astype(int)
            resized = cv2.resize(pixels, input_size, interpolation=cv2.INTER_AREA)
            features = extractor.extract(resized, None, ALIKED_CONFIG["keypoints"])
            points = _undo_rotation((features.points + 0.5) * size / input_size, size, rotation_count)
            is_kept = extractor.is_stock(features)
            if mask_path := images.mask_paths[image.name]:
                x, y = points.astype(int).T
                is_kept &= pycolmap.Bitmap.read(mask_path, False).to_array()[y, x] > 0
            database.write_keypoints(image.image_id, points[is_kept].astype(np.float32))
            np.save(database_path.with_name(f"{image.image_id}.npy"), features.descriptors[is_kept].astype(np.float16))
            _log_progress(step, len(images.names))


def _list_pairs(database: pycolmap.Database, pairing: str, thread_count: int) -> list[tuple[int, ...]]:
    if pairing == "exhaustive":
        return list(combinations([image.image_id for image in database.read_all_images()], 2))
    pairs = pycolmap.SequentialPairGenerator(pycolmap.SequentialPairingOptions(), database).all_pairs()
    if pairing == "spatial":
        pairs += pycolmap.SpatialPairGenerator(create_spatial_options(thread_count), database).all_pairs()
    return sorted({tuple(sorted(pair)) for pair in pairs if pair[0] != pair[1]})


def match_features(
    database_path: Path, features_path: Path, pairing: str, settings: ReconstructionSettings, thread_count: int
) -> None:
    """Write the mutual nearest neighbors that pass the ratio test, unverified.

    Args:
        database_path: Database to create.
        features_path: Database from `extract_features`.
        pairing: "exhaustive", "sequential" or "spatial".
        settings: Unused, since matching runs on the CPU.
        thread_count: Number of torch threads.
    """
    torch.set_num_threads(thread_count)
    shutil.copyfile(features_path, database_path)

    @lru_cache(32)
    def load_descriptors(image_id: int) -> np.ndarray:
        return np.load(features_path.with_name(f"{image_id}.npy")).astype(np.float32)

    with use_natural_order(database_path), pycolmap.Database.open(database_path) as database:
        pairs = _list_pairs(database, pairing, thread_count)
    with pycolmap.Database.open(database_path) as database, pycolmap.DatabaseTransaction(database):
        for step, (id0, id1) in enumerate(pairs, 1):
            matches = match_descriptors(load_descriptors(id0), load_descriptors(id1))
            is_accepted = matches.mutual & (matches.ratios < ALIKED_CONFIG["ratio"])
            database.write_matches(id0, id1, matches.pairs[is_accepted].astype(np.uint32))
            _log_progress(step, len(pairs))
