"""The parts of the tests that import pycolmap. The `call_helper` fixture runs them in a separate process."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pycolmap

from dotmo.sfm.colmap import export, features, gps, mapper, merging
from dotmo.sfm.records import ReconstructionSettings


def create_database(path, keypoints_by_name):
    """Image ids count from 1 in the order of `keypoints_by_name`."""
    with pycolmap.Database.open(path) as database:
        camera = pycolmap.Camera(model="SIMPLE_PINHOLE", width=640, height=480, params=[600, 320, 240])
        camera_id = database.write_camera(camera)
        for name, keypoints in keypoints_by_name.items():
            image_id = database.write_image(pycolmap.Image(name=name, camera_id=camera_id))
            database.write_keypoints(image_id, np.float32(keypoints).reshape(-1, 2))


def verify_mapped_matches(keypoints, matched_indices):
    """Keypoint i of every image shows point i. Returns the inlier point indices by pair of image indices."""
    names = [f"{index}.png" for index in range(len(keypoints))]
    create_database("original.db", {name: np.zeros((1, 2)) for name in names})
    create_database("mapped.db", dict(zip(names, keypoints)))
    with pycolmap.Database.open("mapped.db") as database:
        for (index0, index1), indices in matched_indices.items():
            database.write_matches(index0 + 1, index1 + 1, np.uint32([indices, indices]).T)
    merging.merge_and_verify(Path("merged.db"), Path("original.db"), Path("mapped.db"), 0, 1)
    with pycolmap.Database.open("merged.db") as database:
        return {
            (index0, index1): set(database.read_two_view_geometry(index0 + 1, index1 + 1).inlier_matches[:, 0] - 1)
            for index0, index1 in matched_indices
        }


def create_model(camera_centers):
    model = pycolmap.Reconstruction()
    model.add_camera_with_trivial_rig(
        pycolmap.Camera(camera_id=1, model="SIMPLE_PINHOLE", width=640, height=480, params=[600, 320, 240])
    )
    for image_id, center in enumerate(camera_centers, 1):
        image = pycolmap.Image(name=f"{image_id}.jpg", camera_id=1, image_id=image_id)
        model.add_image_with_trivial_frame(image, pycolmap.Rigid3d(np.column_stack([np.eye(3), -center])))
    return model


def align_model(camera_centers, positions):
    """Returns the origin and the transformed camera centers."""
    model = create_model(camera_centers)
    with pycolmap.Database.open("priors.db") as database:
        for image_id, position in enumerate(positions, 1):
            database.write_pose_prior(pycolmap.PosePrior(corr_data_id=model.image(image_id).data_id, position=position))
    origin = gps.align_to_gps(model, Path("priors.db"), 0)
    return origin, np.array([model.image(image_id).projection_center() for image_id in sorted(model.images)])


def count_images_of_distinct_models(image_counts):
    models = [create_model(np.zeros((count, 3))) for count in image_counts]
    models[-1].deregister_frame(1)
    return [model.num_reg_images() for model in mapper._remove_redundant_models(models)]


def check_camera_motion(displacement):
    """Runs the check on two images of 100 points, each displaced by `displacement` pixels."""
    model = create_model(np.zeros((2, 3)))
    positions = np.random.default_rng(0).uniform(0, 400, (100, 2))
    for image_id, offset in ((1, 0), (2, displacement)):
        points = [pycolmap.Point2D(position + np.array([offset, 0])) for position in positions]
        model.image(image_id).points2D = pycolmap.Point2DList(points)
    for index in range(len(positions)):
        track = pycolmap.Track([pycolmap.TrackElement(image_id, index) for image_id in (1, 2)])
        model.add_point3D(np.ones(3), track)
    return mapper._has_camera_motion(model)


@contextmanager
def limit_file_size(byte_count):
    """Writes beyond `byte_count` fail, as on a full disk."""
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def export_with_last_byte_missing():
    """Returns the error message by file name, for each file that COLMAP writes."""
    model = pycolmap.synthesize_dataset(pycolmap.SyntheticDatasetOptions())
    export.write_model(model, Path("complete"))
    export.write_point_cloud(model, Path("complete/points.ply"))
    messages = {}
    for path in Path("complete").iterdir():

        class TruncatingModel:
            def __getattr__(self, name):
                return getattr(model, name)

            def write(self, directory, name=path.name):
                model.write(directory)
                (directory / name).write_bytes((directory / name).read_bytes()[:-1])

        try:
            if path.suffix == ".ply":
                with limit_file_size(path.stat().st_size - 1):
                    export.write_point_cloud(model, Path(path.name))
            else:
                export.write_model(TruncatingModel(), Path(path.stem))
        except OSError as error:
            messages[path.name] = str(error)
    return messages


def write_matches_on_full_disk(path, failing_step):
    """Either the commit to SQLite's log fails, or the checkpoint that merges the log on closing."""
    create_database(path, {"0.png": np.zeros((50_000, 2)), "1.png": np.zeros((1, 2))})
    byte_count = {"commit": 40_000, "checkpoint": path.stat().st_size}[failing_step]
    with limit_file_size(byte_count), pycolmap.Database.open(path) as database, pycolmap.DatabaseTransaction(database):
        database.write_matches(1, 2, np.zeros((10_000, 2), np.uint32))


def read_matched_names(path):
    with pycolmap.Database.open(path) as database:
        names = {image.image_id: image.name for image in database.read_all_images()}
        pair_ids = database.read_num_matches()[0]
    return {frozenset(map(names.get, pycolmap.pair_id_to_image_pair(pair_id))) for pair_id in pair_ids}


def extract_and_match(feature_name, images, weights=None):
    """Returns the keypoints by image name, and the name pairs that have matches after sequential pairing."""
    if feature_name == "aliked":
        from dotmo.sfm.colmap import aliked as module
    else:
        module = features
    settings = ReconstructionSettings(cpu_only=True, features=feature_name, weights_path=weights)
    features_path = Path("features.db").absolute()
    module.extract_features(features_path, images, False, settings, 1)
    module.match_features(Path("matches.db"), features_path, "sequential", settings, 1)
    with pycolmap.Database.open("matches.db") as database:
        keypoints = {image.name: database.read_keypoints(image.image_id)[:, :2] for image in database.read_all_images()}
    return keypoints, read_matched_names("matches.db")
