import importlib.util
import json
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np
import pytest

from dotmo.io.write import write_image

OBJECT = set(range(150))
BACKDROP = set(range(150, 750))
OBJECT_CENTER = np.array([0, 0, 4])
ALL_POINTS = sorted(OBJECT | BACKDROP)


def rotate_about_y(points, degrees):
    return points @ cv2.Rodrigues(np.radians([0.0, degrees, 0.0]))[0].T


def project_points(points, seed):
    noise = np.random.default_rng(seed).normal(0, 0.3, (len(points), 2))
    return 600 * points[:, :2] / points[:, 2:] + [320, 240] + noise


def create_scene(backdrop_depth):
    """The object is centered on the origin, and the backdrop is in the camera's frame."""
    rng = np.random.default_rng(0)
    directions = rng.uniform([-0.5, -0.38, 1], [0.5, 0.38, 1], (len(BACKDROP), 3))
    return rng.uniform(-1, 1, (len(OBJECT), 3)), backdrop_depth * directions


def test_merge_and_verify_turntable_removes_backdrop_and_links_second_exposure(call_helper):
    object_points, backdrop_points = create_scene(10)
    keypoints = [
        project_points(np.vstack([rotate_about_y(object_points, degrees) + OBJECT_CENTER, backdrop_points]), index)
        for index, degrees in enumerate([0, 15, 30, 180, 0])
    ]
    matched_indices = dict.fromkeys([(0, 1), (0, 2), (1, 2), (0, 4)], ALL_POINTS) | {(0, 3): sorted(BACKDROP)}
    inliers = call_helper("verify_mapped_matches", keypoints, matched_indices)
    assert not inliers.pop((0, 3))
    for indices in inliers.values():
        assert len(indices & OBJECT) > 0.8 * len(OBJECT)
        assert not indices & BACKDROP


@pytest.mark.parametrize("mismatch_count", [0, 150])
def test_merge_and_verify_tripod_pair_keeps_stationary_matches(call_helper, mismatch_count):
    points = create_scene(10)[1]
    keypoints = [project_points(points, seed) for seed in (0, 1)]
    keypoints[1][:mismatch_count] = keypoints[1][:mismatch_count][::-1]
    inliers = call_helper("verify_mapped_matches", keypoints, {(0, 1): range(len(points))})
    assert inliers[0, 1] >= set(range(mismatch_count, len(points)))


def test_merge_and_verify_translating_camera_keeps_distant_points(call_helper):
    object_points, distant_points = create_scene(1000)
    points = np.vstack([object_points + OBJECT_CENTER, distant_points])
    keypoints = [project_points(points + np.array([offset, 0, 0]), index) for index, offset in enumerate([0, 0.5])]
    assert call_helper("verify_mapped_matches", keypoints, {(0, 1): ALL_POINTS})[0, 1] == set(ALL_POINTS)


def render_turntable(degrees):
    """A gray 240×180 image of a textured wedge in front of a backdrop that is too faint for SIFT."""
    rng = np.random.default_rng(0)
    image = np.float32(150 + 26 * cv2.GaussianBlur(rng.normal(size=(180, 240)), (0, 0), 1.6))
    intrinsics = np.array([[240, 0, 119.5], [0, 240, 89.5], [0, 0, 1]])
    for face_degrees in (-25, 205):
        texture = np.float32(128 + 330 * cv2.GaussianBlur(rng.normal(size=(160, 120)), (0, 0), 1.8))
        # Rows: the face's two axes per texel, and the top of the edge that both faces share.
        axes = rotate_about_y(np.array([[1, 0, 0], [0, 1, 0]]) / 70, face_degrees)
        basis = rotate_about_y(np.vstack([axes, [0, -1.15, -0.5]]), degrees)
        basis[2, 2] += 5.5
        homography = intrinsics @ basis.T
        cv2.warpPerspective(texture, homography, (240, 180), image, cv2.INTER_LINEAR, cv2.BORDER_TRANSPARENT)
    return image.clip(0, 255).round().astype(np.uint8)


@pytest.mark.skipif(not importlib.util.find_spec("pycolmap"), reason="needs the colmap extra")
@pytest.mark.slow
def test_reconstruct_turntable_with_faint_backdrop_recovers_rotations(dotmo_cli, read_model):
    angles = [-15, -5, 5, 15]
    for index, degrees in enumerate(angles):
        write_image(Path(f"images/{index}.png"), render_turntable(degrees), {"FocalLengthIn35mmFilm": 35})
    status, output, _ = dotmo_cli("reconstruct", "images", "out", "--single-camera", "--json")
    assert status == 0
    assert json.loads(output)["models"] == [len(angles)]
    rotations = read_model("out/sparse/0")["rotations"]
    for index0, index1 in combinations(range(len(angles)), 2):
        relative_rotation = np.array(rotations[f"{index0}.png"]) @ np.transpose(rotations[f"{index1}.png"])
        degrees = np.degrees(np.linalg.norm(cv2.Rodrigues(relative_rotation)[0]))
        assert degrees == pytest.approx(angles[index1] - angles[index0], abs=2)


def test_remove_redundant_models_subset_of_larger_model_is_removed(call_helper):
    assert call_helper("count_images_of_distinct_models", [4, 2, 6]) == [4, 5]


@pytest.mark.parametrize(("displacement", "expected"), [(3, False), (20, True)])
def test_has_camera_motion_requires_moving_tracks(call_helper, displacement, expected):
    assert call_helper("check_camera_motion", displacement) == expected
