import json
import shutil
import tracemalloc
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hydra.utils import instantiate
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dotmo
from dotmo.config import read_group
from dotmo.data.multi_view import MultiViewScene
from dotmo.data.scenes import SAMPLES, Scene
from dotmo.datasets.loading import load_photos, load_training_scenes
from dotmo.datasets.multi_view_loading import MAX_NEIGHBORS, read_posed_views, select_view_pairs
from dotmo.datasets.settings import DataSettings
from dotmo.datasets.splits import split_scenes
from dotmo.errors import InputError
from dotmo.geometry.flow import DenseFlow
from dotmo.geometry.posed_view import PosedView
from dotmo.operators.base import to_bytes
from dotmo.training.objectives.mapped import Objective
from dotmo.training.pairs.sampler import PairSampler
from dotmo.training.pairs.sources import PairSources
from dotmo.training.validation import Validator

requires_colmap = pytest.mark.skipif(not find_spec("pycolmap"), reason="needs the colmap extra")
SETTINGS = DataSettings(**read_group("data", "scenes"))
SIZE = (400, 300)
INTRINSICS = np.array([[400, 0, 199.5], [0, 400, 149.5], [0, 0, 1]])
CENTERS = np.array([[-9, 0, 0], [-4, -3, -4], [0, 2, 2], [5, -2, -5], [9, 1, 1.0]])
ROTATION_VECTORS = [np.array([y / 40, np.arctan2(x, 50 - z), x / 40]) for x, y, z in CENTERS]
ROTATIONS = [cv2.Rodrigues(vector)[0] for vector in ROTATION_VECTORS]
WALLS = [(60, -60, 60), (40, -5, 6)]  # Depth, left edge and right edge, the farthest first.


def project_to_view(points, index):
    homogeneous = (points - CENTERS[index]) @ (INTRINSICS @ ROTATIONS[index]).T
    return homogeneous[:, :2] / homogeneous[:, 2:]


def cast_rays(pixels, index):
    """Return the 3D points that a view shows at (N, 2) pixel positions."""
    rays = np.c_[pixels, np.ones(len(pixels))] @ np.linalg.inv(INTRINSICS @ ROTATIONS[index]).T
    back, front = (CENTERS[index] + rays * (depth - CENTERS[index, 2]) / rays[:, 2:] for depth, _, _ in WALLS)
    return np.where((front[:, :1] > WALLS[1][1]) & (front[:, :1] < WALLS[1][2]), front, back)


def is_seen(points, index):
    pixels = project_to_view(points, index)
    return ((pixels > 0) & (pixels < SIZE)).all(1) & (np.abs(cast_rays(pixels, index) - points).max(1) < 1e-6)


def write_views(directory):
    noise = np.random.default_rng(0).normal(size=(1000, 1400))
    texture = np.float32(130 + 170 * cv2.GaussianBlur(noise, (0, 0), 2) + 400 * cv2.GaussianBlur(noise, (0, 0), 8))
    directory.mkdir(parents=True)
    for index in range(len(CENTERS)):
        x, y, z = cast_rays(np.indices(SIZE[::-1])[::-1].reshape(2, -1).T, index).T
        texels = np.float32(np.c_[8 * x + 20 * z - 500, 8 * y + 500]).reshape(*SIZE[::-1], 2)
        cv2.imwrite(
            str(directory / f"{index}.png"),
            cv2.remap(texture, texels, None, cv2.INTER_CUBIC).round().clip(0, 255).astype(np.uint8),
        )


def write_text_model(directory, camera="PINHOLE 400 300 400 400 200 150"):
    points = cast_rays(np.random.default_rng(1).uniform(0, SIZE, (500, 2)), 2)
    image_lines, tracks = [], [[] for _ in points]
    for index, vector in enumerate(ROTATION_VECTORS):
        angle = np.linalg.norm(vector)
        pose = [np.cos(angle / 2), *(np.sin(angle / 2) * vector / angle), *(-ROTATIONS[index] @ CENTERS[index])]
        ids = np.flatnonzero(is_seen(points, index))
        pixels = project_to_view(points[ids], index) + 0.5
        image_lines.append(f"{index + 1} {' '.join(map(str, pose))} 1 {index}.png")
        image_lines.append(" ".join(f"{x} {y} {point_id + 1}" for (x, y), point_id in zip(pixels, ids)))
        for position, point_id in enumerate(ids):
            tracks[point_id].append(f"{index + 1} {position}")
    point_lines = [
        f"{point_id + 1} {x} {y} {z} 0 0 0 0 {' '.join(tracks[point_id])}" for point_id, (x, y, z) in enumerate(points)
    ]
    directory.mkdir(parents=True)
    for name, lines in (("cameras", [f"1 {camera}"]), ("images", image_lines), ("points3D", point_lines)):
        (directory / f"{name}.txt").write_text("\n".join(lines) + "\n")


@pytest.fixture(scope="module")
def posed_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("root") / "walls"
    write_views(directory / "images")
    write_text_model(directory / "sparse/0")
    return directory


@pytest.fixture(scope="module")
def posed_settings(tmp_path_factory):
    return replace(SETTINGS, cache=str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="module")
def posed_scene(posed_directory, posed_settings):
    return load_training_scenes([posed_directory], posed_settings)[0]


def assert_flow_is_true(scene, index0, index1, scale=1.0):
    """`scale` is the size of the scene's frames over that of the files."""
    pixels = np.random.default_rng(2).uniform(5, np.array(SIZE) - 5, (3000, 2))
    points = cast_rays(pixels, index0)
    flow = DenseFlow(np.load(scene.flow_paths[index0, index1]), scene.frames[index0].shape[::-1])
    positions, is_valid, jacobians, directions = flow.transfer_points((pixels + 0.5) * scale - 0.5)
    errors = (positions + 0.5) / scale - 0.5 - project_to_view(points, index1)
    is_visible = is_seen(points, index1)
    assert is_valid[is_visible].mean() > 0.75 and is_valid[~is_visible].mean() < 0.15
    is_checked = is_valid & is_visible
    assert np.quantile(np.linalg.norm(errors[is_checked], axis=1), 0.8) < 1
    across_line = errors[:, 0] * directions[:, 1] - errors[:, 1] * directions[:, 0]
    assert np.median(np.abs(across_line[is_checked])) < 0.1
    moved = [project_to_view(cast_rays(pixels + step, index0), index1) for step in 1e-3 * np.eye(2)]
    expected = (np.stack(moved, 2) - project_to_view(points, index1)[..., None]) / 1e-3
    assert np.median(np.abs(jacobians - expected)[is_checked].max((1, 2))) < 0.04


@requires_colmap
@pytest.mark.parametrize("pair", [(0, 1), (3, 1), (0, 4)])
def test_load_training_scenes_text_model_gives_true_flow(pair, posed_scene):
    assert_flow_is_true(posed_scene, *pair)


@requires_colmap
def test_load_training_scenes_downsampled_views_give_true_flow(posed_directory, posed_settings):
    (scene,) = load_training_scenes([posed_directory], replace(posed_settings, longest_side=300, views=3))
    assert len(scene.frames) == 3
    assert_flow_is_true(scene, 2, 1, scale=0.75)


@requires_colmap
@pytest.mark.slow
def test_load_training_scenes_no_model_builds_one_once(monkeypatch):
    write_views(Path("walls"))
    (scene,) = load_training_scenes([Path("walls")], SETTINGS)
    assert_flow_is_true(scene, 1, 3)
    monkeypatch.setattr("dotmo.datasets.multi_view_loading.build_sparse_model", None)
    monkeypatch.setattr("dotmo.datasets.multi_view_loading.estimate_flows", None)
    assert load_training_scenes([Path("walls")], SETTINGS)[0].flow_paths == scene.flow_paths
    assert len(list(Path("walls").iterdir())) == len(CENTERS)


@requires_colmap
@pytest.mark.parametrize(("fault", "message"), [("rename", "0 of the model's images"), ("crop", "aspect ratio")])
def test_load_training_scenes_images_unlike_model_names_the_cause(fault, message, posed_directory):
    directory = shutil.copytree(posed_directory, Path("walls"))
    if fault == "rename":
        (directory / "images").rename(directory / "other")
    else:
        cv2.imwrite("walls/images/1.png", cv2.imread("walls/images/1.png")[:250])
    with pytest.raises(InputError, match=message):
        load_training_scenes([directory], SETTINGS)


@requires_colmap
def test_read_posed_views_distorted_camera_gives_opencv_rays():
    write_text_model(Path("model"), "OPENCV 400 300 400 400 200 150 -0.2 0.05 0.01 -0.01")
    view = read_posed_views(Path("model"), ["missing", "3"], 10)["3"].resize((200, 150))
    pixels = np.random.default_rng(0).uniform(0, (199, 149), (100, 2))
    restored = cv2.projectPoints(
        view.compute_rays(pixels), np.zeros(3), np.zeros(3), INTRINSICS, np.array([-0.2, 0.05, 0.01, -0.01])
    )
    np.testing.assert_allclose(restored[0][:, 0], 2 * pixels + 0.5, atol=0.02)


def test_select_view_pairs_many_views_is_linear_and_includes_wide_pairs():
    views = [PosedView(SIZE, None, None, np.zeros((400, 2)), 10 * index + np.arange(400)) for index in range(80)]
    distances = [index1 - index0 for index0, index1 in select_view_pairs(views)]
    assert len(distances) <= MAX_NEIGHBORS * 80 and (min(distances), max(distances)) == (1, 37)


@requires_colmap
@pytest.mark.slow
def test_soft_matches_real_views_follow_opencv_matches(posed_scene):
    changes = {"megapixels": [0.12, 0.12], "relit_share": 0.5}
    settings = instantiate(read_group("guidance", "cnn")["tune"]["pairs"] | changes, _convert_="all")
    sampler = PairSampler(PairSources([posed_scene], [1]), settings, 192, 1, 0.0, 0)
    objective = Objective({}, instantiate(read_group("consumer", "opencv"), keypoints=10**5), 2500)
    loss = instantiate(read_group("objective", "soft_matches")["soft_matches"]["loss"])
    soft_counts = []
    real_counts = []
    for batch in map(sampler.__getitem__, range(8)):
        pairs = objective.observe(dotmo.load("bandpass"), batch)
        soft_counts.append(loss.count_matches(pairs)[1].item())
        (keypoints0, descriptors0), (keypoints1, descriptors1) = (
            cv2.SIFT_create().detectAndCompute(to_bytes(output)[0, 0].numpy(), np.uint8(crops.valid[0]))
            for output, crops in zip(pairs.outputs, pairs.crops)
        )
        neighbors = cv2.BFMatcher().knnMatch(descriptors1, descriptors0, 2)
        matches = [first for first, second in neighbors if first.distance < 0.8 * second.distance]
        points = np.unique([(*keypoints0[m.trainIdx].pt, *keypoints1[m.queryIdx].pt) for m in matches], axis=0)
        real_counts.append(cv2.findFundamentalMat(points[:, :2], points[:, 2:], cv2.USAC_MAGSAC, 2)[1].sum())
    assert np.corrcoef(soft_counts, real_counts)[0, 1] > 0.9 and 0.6 < sum(soft_counts) / sum(real_counts) < 1.2


@requires_colmap
def test_validator_real_views_count_matches_and_unrelated_views_do_not(posed_scene):
    related = posed_scene.select_frames([0, 1])
    unrelated = replace(related, frames=[related.frames[0], related.frames[1][:, ::-1].copy()])
    consumer = instantiate(read_group("consumer", "colmap"))
    scores = [
        Validator([scene], consumer, 1, 0)(dotmo.load("log"), torch.device("cpu")) for scene in (related, unrelated)
    ]
    assert scores[0]["stock"] > 300 and scores[0]["inliers"] > 95 and scores[0]["score"] > 30
    assert scores[1]["stock"] < 20


@pytest.mark.parametrize("held_out", [0, 0.34])
def test_split_scenes_mixed_kinds_validate_on_unseen_real_views(held_out):
    flow_paths = {(index0, index1): None for index0 in range(8) for index1 in range(8) if index0 != index1}
    aligned = [Scene(name, *[range(2)] * 4) for name in "bc"]
    split = split_scenes(
        [MultiViewScene(Path("a"), range(8), range(8), flow_paths), *aligned], replace(SETTINGS, held_out=held_out)
    )
    assert (split.validation[0].paths, split.training[0].paths) == ([0, 1, 2], [3, 4, 5, 6, 7])
    assert len(split.training[0].flow_paths) == 20 and len(split.validation) == 1 + bool(held_out)


@requires_colmap
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.slow
def test_train_finetune_mixed_scenes_logs_pairs_and_optimizer(device, posed_directory, posed_settings, dotmo_cli):
    shutil.copytree(posed_directory, "root/walls")
    shutil.copytree(SAMPLES / "room_1_1", "root/room")
    schedule = ["guidance.tune.steps=2", "guidance.tune.crop=96", "trainer.log_every_n_steps=1"]
    data = ["data.root=root", f"data.cache={posed_settings.cache}"]
    command = ["train", "experiment=finetune", *data, *schedule, f"trainer.accelerator={device}", "output=run"]
    assert dotmo_cli(*command)[::2] == (0, [])
    assert json.loads(Path("run/report.json").read_text())["before"]["stock"] > 300
    tags = EventAccumulator("run/tensorboard").Reload().Tags()
    assert {"optimizer/gradient_norm", "optimizer/learning_rate"} <= set(tags["scalars"]) and "pairs/0" in tags[
        "images"
    ]
    with Path("root/walls/sparse/0/cameras.txt").open("a") as file:
        file.write("# Edited\n")
    status, _, (error,) = dotmo_cli(*command)
    assert status == 1 and "walls changed" in error


def test_load_photos_many_images_keeps_none_in_memory():
    Path("photos").mkdir()
    for index in range(40):
        cv2.imwrite(f"photos/{index}.png", np.random.default_rng(index).integers(0, 256, (300, 400), np.uint8))
    load_photos(Path("photos"), 1024)  # Imports and compiles whatever loading needs.
    tracemalloc.start()
    photos = load_photos(Path("photos"), 200)
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert photos.images[39].shape == (150, 200) and retained_bytes < 3 * photos.images[0].nbytes
