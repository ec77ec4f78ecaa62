"""COLMAP's SIFT extraction and matching, on one image set."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pycolmap

from dotmo.io.listing import natural_sort_key
from dotmo.sfm.colmap.gps import read_gps_positions
from dotmo.sfm.records import ImageSet, ReconstructionSettings

# A mapped image has many keypoints. Slightly downsampled, it gives most of its 3D points in half the time.
MAPPED_SCALE = 0.75
MIN_MAPPED_SIDE = 800
# Its weaker keypoints are the ones that the original image lacks.
MAPPED_MAX_KEYPOINTS = 12_000
MAPPED_PEAK_THRESHOLD = 0.004
MATCHING_BLOCK_SIZE = 16  # COLMAP holds the descriptors of a few blocks of images in memory.
MIN_SPATIAL_NEIGHBORS = 10  # At any distance, because aerial images overlap beyond COLMAP's limit of 100 m.


def _select_device(settings: ReconstructionSettings) -> pycolmap.Device:
    return pycolmap.Device.cpu if settings.cpu_only else pycolmap.Device.auto


def create_camera_options(settings: ReconstructionSettings) -> tuple[pycolmap.CameraMode, pycolmap.ImageReaderOptions]:
    """Return the camera mode and reader options for importing images with `settings`."""
    reader_options = pycolmap.ImageReaderOptions()
    if settings.intrinsics:
        reader_options.camera_model = "PINHOLE"
        reader_options.camera_params = ",".join(map(str, settings.intrinsics))
    return pycolmap.CameraMode.SINGLE if settings.single_camera else pycolmap.CameraMode.AUTO, reader_options


def create_spatial_options(thread_count: int) -> pycolmap.SpatialPairingOptions:
    """Return the options for pairing images by GPS position."""
    return pycolmap.SpatialPairingOptions(min_num_neighbors=MIN_SPATIAL_NEIGHBORS, num_threads=thread_count)


def extract_features(
    database_path: Path, images: ImageSet, is_mapped: bool, settings: ReconstructionSettings, thread_count: int
) -> None:
    """Import the images and extract SIFT features.

    Args:
        database_path: Database to create.
        images: Images and their masks.
        is_mapped: Whether the images are tone-mapped. Original images get COLMAP's default options.
        settings: Camera settings and device.
        thread_count: Number of threads.
    """
    options = pycolmap.FeatureExtractionOptions(num_threads=thread_count)
    camera_mode, reader_options = create_camera_options(settings)
    if is_mapped:
        default_side = min(images.longest_side, options.eff_max_image_size())
        options.max_image_size = max(round(MAPPED_SCALE * default_side), MIN_MAPPED_SIDE)
        options.sift.max_num_features = MAPPED_MAX_KEYPOINTS
        options.sift.peak_threshold = MAPPED_PEAK_THRESHOLD
    with TemporaryDirectory(dir=database_path.parent) as mask_directory:
        for name, mask_path in images.mask_paths.items():
            if mask_path:
                reader_options.mask_path = mask_directory
                copy_path = Path(mask_directory, f"{name}.png")  # COLMAP looks a mask up by its image's exact name.
                copy_path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(mask_path, copy_path)
        device = _select_device(settings)
        pycolmap.extract_features(
            database_path, images.directory, images.names, camera_mode, reader_options, options, device
        )


def count_gps_positions(database_path: Path) -> int:
    """Return the number of images that have a GPS position."""
    return len(read_gps_positions(database_path))


def _rename_images(database_path: Path, names: dict[int, str]) -> None:
    with pycolmap.Database.open(database_path) as database, pycolmap.DatabaseTransaction(database):
        for image in database.read_all_images():
            image.name = names[image.image_id]
            database.update_image(image)


@contextmanager
def use_natural_order(database_path: Path) -> Iterator[None]:
    """Temporarily rename each image to its index in natural name order, for COLMAP's sequential pairing.

    COLMAP sorts names as strings, and its pair lists cannot hold names with spaces. Extensions are ignored, so that the
    original and the mapped images get the same pairs.
    """
    with pycolmap.Database.open(database_path) as database:
        names = {image.image_id: image.name for image in database.read_all_images()}
    image_ids = sorted(names, key=lambda image_id: natural_sort_key(Path(names[image_id]).with_suffix("")))
    _rename_images(database_path, {image_id: f"{index:010}" for index, image_id in enumerate(image_ids)})
    yield
    _rename_images(database_path, names)


def match_features(
    database_path: Path, features_path: Path, pairing: str, settings: ReconstructionSettings, thread_count: int
) -> None:
    """Write unverified matches, however few a pair has: original and mapped matches are verified together later.

    Args:
        database_path: Database to create. It keeps the keypoints but not the descriptors.
        features_path: Database from `extract_features`.
        pairing: "exhaustive", "sequential" or "spatial".
        settings: Selects the device.
        thread_count: Number of threads.
    """
    shutil.copyfile(features_path, database_path)
    options = {
        "matching_options": pycolmap.FeatureMatchingOptions(num_threads=thread_count, skip_geometric_verification=True),
        "verification_options": pycolmap.TwoViewGeometryOptions(min_num_inliers=0),
        "device": _select_device(settings),
    }
    if pairing == "exhaustive":
        pairing_options = pycolmap.ExhaustivePairingOptions(block_size=MATCHING_BLOCK_SIZE)
        pycolmap.match_exhaustive(database_path, pairing_options=pairing_options, **options)
    else:  # Spatial pairing includes the sequential pairs, for the images that have no position.
        with use_natural_order(database_path):
            pycolmap.match_sequential(database_path, **options)
    if pairing == "spatial":
        pycolmap.match_spatial(database_path, pairing_options=create_spatial_options(thread_count), **options)
    with pycolmap.Database.open(database_path) as database:
        database.clear_descriptors()
        database.clear_two_view_geometries()
