import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dotmo.data.scenes import SAMPLES, list_scene_directories, load_scene
from dotmo.data.warps import Motion, warp
from dotmo.geometry.homography import jacobians, project
from dotmo.io.read import read_image


@pytest.mark.parametrize("command", ["train", "evaluate"])
@pytest.mark.parametrize(
    ("make_frames", "message"),
    [
        (lambda image: [], "no scenes here"),
        (lambda image: [image], "only one frame"),
        (lambda image: [image, image[1:]], "size differs"),
        (lambda image: [image, np.roll(image, 9, 1)], "shifted by 9 px"),
        (lambda image: [image, image[::-1]], "not aligned"),
    ],
)
def test_command_unusable_scene_names_the_cause(command, make_frames, message, street, save, dotmo_cli):
    Path("root").mkdir()
    for index, frame in enumerate(make_frames(street)):
        save(f"root/scene/{index}.exr", frame)
    status, _, (error,) = dotmo_cli(command, "data.root=root")
    assert status == 1 and message in error and "root" in error


@pytest.mark.slow
def test_load_scene_real_scenes_are_aligned(shared):
    assert all(
        len(load_scene(directory, 1024).frames) > 1 for directory in list_scene_directories(shared / "data/scenes")
    )


def test_load_scene_downsampled_hpatches_has_true_homographies(street, save):
    H_1to2 = np.array([[0.9, 0.1, 20], [-0.1, 0.9, 30], [0, 0, 1]])
    save("v_a/1.pfm", street)
    save("v_a/2.pfm", cv2.warpPerspective(street, H_1to2, (500, 350)))
    np.savetxt("v_a/H_1_2", H_1to2)
    scene = load_scene(Path("v_a"), 250)
    point = np.array([[200.0, 120.0]])
    in_first, in_second = (point + 0.5) * 250 / 400 - 0.5, (project(H_1to2, point) + 0.5) / 2 - 0.5
    np.testing.assert_allclose(project(scene.frame_to_scene[1], in_second), in_first)


def test_load_scene_webcam_layout_selects_color_test_frames(crop, save):
    for directory in ("test/image_color", "test/image_gray", "train/image_color"):
        for name in "ab":
            save(f"Mexico/{directory}/{name}.pfm", crop)
    assert load_scene(Path("Mexico"), 1024).paths == [Path(f"Mexico/test/image_color/{name}.pfm") for name in "ab"]


@given(st.integers(0, 1000))
def test_warp_random_homography_gives_true_view_to_scene(seed):
    luma = np.ones((120, 160), np.float32)
    luma[49:52, 69:72] = 3
    homography = Motion(tilt=0.1).draw((160, 120), np.random.default_rng(seed))
    view = warp(luma, homography)
    moments = cv2.moments(np.log(view.luma) * (view.luma > 1.01))
    centroid = np.array([[moments["m10"], moments["m01"]]]) / moments["m00"]
    np.testing.assert_allclose(project(view.view_to_scene, centroid), [[70, 50]], atol=0.15)
    differences = (project(homography, centroid + 1e-4 * np.eye(2)) - project(homography, centroid)).T / 1e-4
    np.testing.assert_allclose(jacobians(homography, centroid)[0], differences, atol=1e-5)


def test_bundled_samples_are_small_and_span_16_stops():
    assert sum(path.stat().st_size for path in SAMPLES.rglob("*.exr")) <= 3e6
    ranges = [
        np.quantile(frame[frame > 0], [0.001, 1])
        for directory in list_scene_directories(None)
        for frame in load_scene(directory, 1024).frames
    ]
    assert max(np.log2(high / low) for low, high in ranges) >= 16


@pytest.mark.slow
def test_render_same_seed_gives_equal_aligned_scenes(dotmo_cli):
    pytest.importorskip("mitsuba")
    for directory in ("a", "b"):
        assert dotmo_cli("render", directory, "--scenes", 2, "--frames", 2, "--size", 160, 120)[0] == 0
    assert [len(load_scene(directory, 1024).frames) for directory in list_scene_directories(Path("a"))] == [2, 2]
    first, second = (read_image(Path(directory, "room_100_1/1_night.exr")).pixels for directory in "ab")
    assert np.array_equal(first, second)


def test_load_scene_hard_light_on_textureless_object_is_aligned(shared):
    """rti7 has a frame in hard light that is nearly black."""
    assert len(load_scene(shared / "data/training/rti7", 1024).frames) == 8


def test_load_scene_noisy_low_contrast_frame_is_aligned(street, save):
    noise = np.random.default_rng(0).lognormal(0, 0.6, (300, 400, 1)).astype(np.float32)
    save("scene/0.exr", street)
    save("scene/1.exr", street**0.1 * noise)
    assert len(load_scene(Path("scene"), 1024).frames) == 2


def test_evaluate_masked_area_is_not_scored(street, save, dotmo_cli):
    mask = np.zeros((300, 400), np.uint8)
    frames = [street.copy(), street.copy()]
    mask[:, 250:] = 255
    frames[1][:, 200:] = street[::-1, 200:]  # Only the masked area can match.
    for index, frame in enumerate(frames):
        save(f"root/scene/{index}.exr", frame)
    command = ["evaluate", "protocol=pixels", "data.root=root", "operators=log", "features=sift"]
    stock_counts = []
    for _ in ("without", "with"):
        assert dotmo_cli(*command, "output=out", "protocol.longest_side=320")[0] == 0
        stock_counts.append(json.loads(Path("out/results.json").read_text())["summary"][0]["scores"]["stock"])
        save("root/scene/mask.png", mask)
    assert stock_counts[0] > 50 and stock_counts[1] == 0
    save("root/scene/mask.png", mask[:200])
    status, _, (error,) = dotmo_cli(*command)
    assert status == 1 and "mask.png: its size differs" in error
