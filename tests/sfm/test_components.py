import signal
from io import StringIO
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from tqdm import tqdm

from dotmo.api import load
from dotmo.errors import InputError
from dotmo.evaluation.reconstruction import compute_position_error
from dotmo.io.color import encode_srgb
from dotmo.io.read import linearize
from dotmo.io.write import write_image
from dotmo.sfm.duplicates import filter_one_to_one, find_duplicate_matches
from dotmo.sfm.graph import find_maximum_spanning_forest
from dotmo.sfm.inputs import ReconstructionInputs
from dotmo.sfm.previews import read_preview
from dotmo.sfm.process import call_worker, update_progress
from dotmo.sfm.records import MatchEdge, ModelSummary
from dotmo.sfm.top_view import estimate_ground_axes
from dotmo.sfm.workspace import Workspace

ROTATION = cv2.Rodrigues(np.array([0.4, -1.1, 2.0]))[0]


def create_pose(rotation, center):
    return np.column_stack([rotation, -rotation @ center])


def test_find_duplicate_matches_requires_both_endpoints():
    original = np.array([[10, 10, 50, 50], [30, 30, 70, 70.0]])
    mapped = np.array([[10, 10, 90, 90], [30.5, 30, 70, 69.5], [33, 30, 70, 70]])
    assert np.array_equal(find_duplicate_matches(mapped, original), [[1], [1]])
    assert np.array_equal(find_duplicate_matches(mapped, original, scale=2), [[1, 2], [1, 1]])
    assert len(find_duplicate_matches(mapped, original[:0])[0]) == 0


def test_filter_one_to_one_shared_keypoint_keeps_first_match():
    assert filter_one_to_one(np.array([[5, 1], [2, 3], [5, 7], [4, 3], [0, 0]])).tolist() == [[5, 1], [2, 3], [0, 0]]


def test_find_maximum_spanning_forest_two_clusters_keeps_strongest_bridge():
    counts = {"ab": 900, "bc": 800, "ac": 16, "de": 700, "cd": 40, "ae": 20}
    forest = find_maximum_spanning_forest(MatchEdge(tuple(pair), count, 0) for pair, count in counts.items())
    assert [edge.match_count for edge in forest] == [900, 800, 700, 40]


@pytest.mark.parametrize("tilt", [0, 45, 90])
def test_estimate_ground_axes_any_camera_tilt_finds_vertical(tilt):
    """Before ROTATION, y points down."""
    rotation = cv2.Rodrigues(np.array([np.radians(tilt), 0, 0]))[0] @ ROTATION.T
    poses = {f"{x}{z}": create_pose(rotation, ROTATION @ [x, 0, z * (tilt > 0)]) for x in range(4) for z in range(3)}
    axes = estimate_ground_axes(ModelSummary(poses, up_vectors=dict.fromkeys(poses, -rotation[1])))
    assert axes[2] @ ROTATION @ [0, -1, 0] > 0.98 and np.linalg.det(axes) == pytest.approx(1)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_preview_any_orientation_matches_pillow(orientation):
    pixels = np.zeros((20, 30, 3), np.uint8)
    pixels[4, 7] = 255
    write_image(Path("a.png"), pixels, {"Orientation": orientation})
    upright = np.array(ImageOps.exif_transpose(Image.open("a.png")))
    preview = read_preview(Path("a.png"), len(upright))
    x, y = preview.transform_points(np.array([[7.5 / 30, 4.5 / 20]]))[0].astype(int)
    assert np.array_equal(preview.pixels, upright) and upright[y, x].all()


def test_read_preview_jpeg_with_padding_before_marker_is_decoded(scene):
    write_image(Path("a.jpg"), scene.render_view(0))
    Path("b.jpg").write_bytes(Path("a.jpg").read_bytes().replace(b"\xff\xdb", b"\0\0\xff\xdb", 1))
    assert np.array_equal(*(read_preview(Path(name), 30).pixels for name in ("a.jpg", "b.jpg")))


def test_compute_position_error_ignores_similarity_but_not_reflection():
    corners = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1.0]])

    def create_poses(centers):
        return {index: create_pose(ROTATION, center) for index, center in enumerate(centers)}

    def compute_error(centers):
        return compute_position_error(create_poses(centers), create_poses(corners))

    assert compute_error(3 * corners @ ROTATION + 5) == pytest.approx(0, abs=1e-9)
    assert compute_error(corners * [1, 1, 0]) == pytest.approx(1)
    assert compute_error(corners * [1, 1, -1]) > 1


def test_update_progress_colmap_log_lines_advance_progress_bar():
    progress_bar = tqdm(total=9, file=StringIO())
    states = []
    for text in ("Processed file [3/9]", "Registering image #7 (num_reg_frames=4)", "Processing block [2/3, 1/3]", "x"):
        update_progress(f"I20270101 10:50:10.441603 1404 pairing.cc:996] {text}", progress_bar)
        states.append((progress_bar.n, progress_bar.total))
    assert states == [(3, 9), (5, 9), (4, 9), (4, 9)]


def test_run_stage_recomputes_only_for_changed_cache_key():
    Path("work/model-user").mkdir(parents=True)
    computed_stages = []
    directories = [Workspace(Path("work")).run_stage("model", key, computed_stages.append) for key in (1, 1, 2)]
    assert directories[0] == directories[1] and len(computed_stages) == 2
    assert set(Path("work").iterdir()) == {directories[2], Path("work/model-user")}


def test_prepare_images_brackets_give_one_image_each(scene):
    for index in range(4):
        time = (1 / 200, 1 / 50)[index % 2]
        pixels = 255 * encode_srgb((100 * time * linearize(scene.render_view(index // 2))).clip(0, 1))
        tags = {"ExposureTime": time, "FNumber": 4.0, "ISOSpeedRatings": 100}
        write_image(Path(f"brackets/{index}.JPG"), pixels.round().astype(np.uint8), tags)
    write_image(mask := Path("brackets/1_mask.png"), np.full(pixels.shape[:2], 255, np.uint8), {})  # Not an exposure.
    inputs = ReconstructionInputs(Path("brackets"), Path("out"), mask, bracket_size=2)
    images = inputs.prepare_images(load("bandpass"), torch.device("cpu"), pytest.fail)
    assert (images.original.names, images.mapped.names) == (["0.JPG", "2.JPG"], ["0.png", "2.png"])
    assert images.image_directory == Path("out/images") and scene.matches_view(images.original.directory / "2.JPG", 1)


def test_call_worker_segmentation_fault_reports_crash():
    pytest.importorskip("pycolmap")
    with pytest.raises(InputError, match=r"^out: COLMAP crashed; leave out"):
        call_worker("signal.raise_signal", signal.SIGSEGV, about="out", remedy="free some memory")
