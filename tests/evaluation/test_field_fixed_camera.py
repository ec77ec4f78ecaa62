"""`protocol=field` on frames that share a camera pose, and on linear files."""

import json
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from dotmo.evaluation.field.fixed_camera import label_camera_poses
from dotmo.io.read import linearize

HEIGHT, WIDTH = 150, 200


def make_texture(seed, width=WIDTH):
    noise = np.random.default_rng(seed).normal(size=(HEIGHT, width))
    texture = cv2.GaussianBlur(noise, (0, 0), 2)
    return (128 + 45 * texture / texture.std()).clip(0, 255).astype(np.uint8)


def darken_image(image):
    return (255 * (image / 255) ** 1.4 * np.linspace(0.6, 1, image.shape[1])).astype(np.uint8)


@pytest.fixture
def write_frames(save):
    return lambda directory, frames: [save(f"{directory}/{index}.png", frame) for index, frame in enumerate(frames)]


@pytest.fixture
def evaluate_field(dotmo_cli):
    """Returns the untouched files' rows by set."""

    def evaluate(*overrides):
        command = ["evaluate", "protocol=field", "protocol.extractor=opencv", "data.root=root", "operators=[]"]
        status, _, errors = dotmo_cli(*command, "output=run", *overrides)
        assert status == 0, errors
        return {row["scene"]: row for row in json.loads(Path("run/results.json").read_text())["rows"]}

    return evaluate


def test_label_camera_poses_with_changed_lighting_groups_only_aligned_frames(write_frames):
    texture = make_texture(0, WIDTH + 8)
    view0, view1 = texture[:, :WIDTH], texture[:, 8:]
    assert label_camera_poses(write_frames("set", [view0, view1, darken_image(view0), darken_image(view1)])) == [
        0,
        1,
        0,
        1,
    ]


def test_label_camera_poses_with_shared_watermark_keeps_frames_apart(write_frames):
    frames = [make_texture(seed) for seed in (0, 1)]
    for frame in frames:
        frame[-45:] = make_texture(2)[-45:]
    assert label_camera_poses(write_frames("set", frames)) == [0, 1]


def test_label_camera_poses_with_turntable_keeps_frames_apart(write_frames):
    frames = []
    for degrees in (0, 40):
        rotation = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), degrees, 1)
        subject = cv2.warpAffine(make_texture(1), rotation, (WIDTH, HEIGHT))
        is_subject = cv2.circle(np.zeros_like(subject), (WIDTH // 2, HEIGHT // 2), 55, 1, -1)
        frames.append(np.where(is_subject, subject, make_texture(0)))
    assert label_camera_poses(write_frames("set", frames)) == [0, 1]


def test_evaluate_with_tripod_frames_measures_them_as_a_webcam(write_frames, evaluate_field, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycolmap", None)
    for directory in ("root/flat", "root/webcam/named"):
        write_frames(directory, [make_texture(0), darken_image(make_texture(0))])
    rows = evaluate_field()
    assert rows["flat"]["kind"] == "webcam" and rows["flat"]["scores"]["matches"] > 50
    assert rows["flat"] | {"scene": "webcam/named"} == rows["webcam/named"]


def test_evaluate_with_two_tripod_positions_counts_matches_of_every_pair(write_frames, evaluate_field):
    pytest.importorskip("pycolmap")
    texture = make_texture(0, WIDTH + 20)
    write_frames("root", [texture[:, :WIDTH], darken_image(texture[:, :WIDTH]), texture[:, 20:]])
    row = evaluate_field()["root"]
    # With no match in one of the three pairs, the geometric mean would be below this bound.
    assert row["kind"] == "photos" and row["scores"]["matches"] > 1.5 * row["scores"]["max_matches"] ** (2 / 3)


@pytest.mark.parametrize("scale", [1e-4, 1e3])
def test_evaluate_with_linear_files_exposes_the_untouched_baseline(scale, save, write_frames, evaluate_field):
    frames = [make_texture(0), darken_image(make_texture(0))]
    write_frames("root/encoded", frames)
    for index, frame in enumerate(frames):
        save(f"root/linear/{index}.exr", scale * linearize(frame[..., None]), ["Y"])
    matches = {name: row["scores"]["matches"] for name, row in evaluate_field().items()}
    assert matches["encoded"] > 50 and matches["linear"] == pytest.approx(matches["encoded"], rel=0.25)


def test_evaluate_with_opencv_and_unknown_geometry_names_pycolmap(write_frames, dotmo_cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycolmap", None)
    write_frames("root", [make_texture(0), make_texture(1)])
    status, _, (error,) = dotmo_cli("evaluate", "protocol=field", "protocol.extractor=opencv", "data.root=root")
    assert status == 1 and "pip install pycolmap" in error
