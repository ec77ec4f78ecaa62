import importlib.util
import json
import shutil
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import dotmo
from dotmo.cli.main import main
from dotmo.errors import InputError
from dotmo.io.read import linearize
from dotmo.io.write import write_image
from dotmo.sfm import reconstructor
from dotmo.sfm.outputs import check_outputs_replaceable
from dotmo.sfm.workspace import open_workspace

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("pycolmap"), reason="needs the colmap extra")

NAMES = ["0 <b>.jpg", "1.JPG", "2.jpeg", "3.jpg", "more/4.jpg"]
METERS_PER_ARCSECOND = 30.92, 30.72  # East and north, at the equator.
FAST_OPERATOR = "--operator", "bandpass"


def create_tags(center):
    east, down, north = center - [-16, 0, 0]
    return {
        "Make": "Testcam",
        "Model": "One",
        "FocalLengthIn35mmFilm": 35,
        "GPSLatitudeRef": "N",
        "GPSLatitude": (0.0, 0.0, 1 + north / METERS_PER_ARCSECOND[1]),
        "GPSLongitudeRef": "E",
        "GPSLongitude": (0.0, 0.0, 1 + east / METERS_PER_ARCSECOND[0]),
        "GPSAltitudeRef": b"\0",
        "GPSAltitude": 100.0 - down,
    }


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory, scene, read_model):
    """One run in COLMAP's project layout: five views with EXIF, and an unrelated, a black and a truncated image."""
    project = tmp_path_factory.mktemp("project")
    image_directory = project / "images"
    for index, name in enumerate(NAMES):
        write_image(image_directory / name, scene.render_view(index), create_tags(scene.camera_centers[index]))
    write_image(image_directory / "unrelated.png", scene.render_view(0, seed=1))
    write_image(image_directory / "black.png", 0 * scene.render_view(0))
    (image_directory / "truncated.jpg").write_bytes((image_directory / "3.jpg").read_bytes()[:5000])
    expected_files = read_files(image_directory)
    stdout = StringIO()
    stderr = StringIO()
    with redirect_stdout(stdout), redirect_stderr(stderr):
        status = main(["reconstruct", str(image_directory), str(project), *FAST_OPERATOR, "--compare", "--json"])
    assert read_files(image_directory) == expected_files
    model = read_model(project / "sparse/0")
    statistics = json.loads(stdout.getvalue())
    return SimpleNamespace(project=project, status=status, model=model, statistics=statistics, stderr=stderr.getvalue())


@pytest.fixture
def project(finished_run):
    return Path(shutil.copytree(finished_run.project, "project"))


def test_reconstruct_gps_tags_give_original_names_and_metric_positions(finished_run, scene):
    assert sorted(finished_run.model["centers"]) == NAMES
    east, down, north = (scene.camera_centers - scene.camera_centers[0]).T
    centers = [finished_run.model["centers"][name] for name in NAMES]
    assert centers == pytest.approx(np.column_stack([east, north, -down]), abs=0.3)
    assert finished_run.model["focal_lengths"] == pytest.approx([240], rel=0.03)  # EXIF made them one camera.
    assert finished_run.statistics["images"] == str(finished_run.project / "images")


def test_reconstruct_points_lie_on_walls_with_their_colors(finished_run):
    _, north, _, red, _, blue = np.transpose(finished_run.model["points"])
    is_far = abs(north - 60) < 2
    is_near = abs(north - 42) < 2
    assert (is_far | is_near).mean() > 0.98 and is_near.sum() > 20
    assert (red[is_far] > blue[is_far]).mean() > 0.95 and (blue[is_near] > red[is_near]).mean() > 0.95
    assert f"element vertex {len(north)}\n".encode() in (finished_run.project / "points.ply").read_bytes()


def test_reconstruct_compare_adds_points_at_similar_reprojection_error(finished_run):
    combined = finished_run.statistics
    stock = combined["stock"]
    assert combined["points"] == len(finished_run.model["points"]) > 1.2 * stock["points"]
    assert stock["registered"] == 5 and combined["reprojection_error"] < 1.15 * stock["reprojection_error"]


def test_reconstruct_unregistered_and_unreadable_images_are_reported(finished_run):
    corrupt_line, unregistered_line = finished_run.stderr.splitlines()
    assert "truncated.jpg: cut or corrupt" in corrupt_line
    assert "unrelated.png: not in the largest model" in unregistered_line
    assert finished_run.status == 1
    assert finished_run.statistics["not_joined"] == ["black.png", "truncated.jpg", "unrelated.png"]


def test_reconstruct_report_lists_reasons_and_escapes_names(finished_run):
    page = (finished_run.project / "report.html").read_text(encoding="utf-8")
    assert "5 of 8 images registered" in page and "Stock COLMAP" in page
    assert "could not be read" in page and "matches no other" in page
    assert "0 &lt;b&gt;.jpg" in page and "<b>.jpg" not in page


@pytest.mark.slow
def test_reconstruct_after_interrupt_resumes_from_unfinished_stage(project, dotmo_cli, monkeypatch):
    called_functions = []
    call_worker = reconstructor.call_worker

    def interrupt_once(target, *arguments, **options):
        called_functions.append(target.rpartition(".")[2])
        if called_functions == ["build_models"]:
            raise KeyboardInterrupt
        return call_worker(target, *arguments, **options)

    monkeypatch.setattr(reconstructor, "call_worker", interrupt_once)
    shutil.rmtree(next(project.glob("work/model-*")))
    shutil.copytree(project / "sparse/0", project / "sparse/1")
    models = read_files(project / "sparse")
    assert dotmo_cli("reconstruct", project / "images", project, *FAST_OPERATOR)[0] == 130
    assert read_files(project / "sparse") == models
    _, output, _ = dotmo_cli("reconstruct", project / "images", project, *FAST_OPERATOR)
    assert called_functions == ["build_models", "build_models", "summarize_reconstruction"]
    assert "5 of 8 images" in output
    assert len(list(project.glob("work/model-*"))) == 1 and not (project / "sparse/1").exists()


@pytest.mark.slow
def test_reconstruct_unrelated_images_keeps_earlier_model(project, dotmo_cli, scene):
    for seed in (1, 2, 3):
        write_image(Path(f"others/other{seed}.png"), scene.render_view(0, seed))
    expected_files = read_files(project / "sparse"), (project / "report.html").read_bytes()
    status, _, (line,) = dotmo_cli("reconstruct", "others", project, *FAST_OPERATOR)
    assert status == 1 and "too few images overlap" in line and "is kept" in line
    assert (read_files(project / "sparse"), (project / "report.html").read_bytes()) == expected_files


@pytest.mark.slow
def test_reconstruct_large_hdr_set_with_masks_converts_and_masks_images(
    dotmo_cli, scene, save, read_model, monkeypatch
):
    monkeypatch.setattr(reconstructor, "MAX_EXHAUSTIVE_IMAGE_COUNT", 3)
    mask = np.full((180, 240), 255, np.uint8)
    mask[:40] = 0
    write_image(Path("inputs/0.png"), scene.render_view(0))
    for index in (1, 2, 3):
        save(f"inputs/{index}.exr", 50 * linearize(scene.render_view(index)))
    for name in ("0.png.png", "1.exr.png", "2.exr.png", "3.png"):
        write_image(Path("inputs/masks", name), mask)
    status, output, lines = dotmo_cli(
        "reconstruct", "inputs", "out", *FAST_OPERATOR, "--masks", "inputs/masks", "--single-camera"
    )
    assert status == 0 and f"Images: {Path('out/images')} (converted to 8-bit color" in output
    assert len(lines) == 1 and "4 images: sequential matching" in lines[0]
    model = read_model("out/sparse/0")
    assert sorted(model["centers"]) == ["0.png", "1.jpg", "2.jpg", "3.jpg"] and len(model["focal_lengths"]) == 1
    assert all(40 <= min(y for _, y in keypoints) < 45 for keypoints in model["keypoints"].values())
    assert Path("out/images/0.png").read_bytes() == Path("inputs/0.png").read_bytes()
    assert scene.matches_view("out/images/2.jpg", 2)


@pytest.mark.slow
def test_reconstruct_large_set_with_gps_uses_spatial_pairing(project, dotmo_cli, monkeypatch):
    monkeypatch.setattr(reconstructor, "MAX_EXHAUSTIVE_IMAGE_COUNT", 3)
    _, output, lines = dotmo_cli("reconstruct", project / "images", project, *FAST_OPERATOR)
    assert any("spatial matching" in line for line in lines) and "5 of 8 images" in output
    assert any("reused from an earlier run: plain features, mapped features" in line for line in lines)


@pytest.mark.parametrize(
    ("user_path", "arguments", "message"),
    [
        ("out/sparse/0/cameras.bin", "inputs out", "cameras.bin: exists and was not written by dotmo"),
        ("out/sparse/images.txt", "inputs out", "images.txt: exists and was not written by dotmo"),
        ("out/database.db", "inputs out", "database.db: exists and was not written by dotmo"),
        ("out/images/a.png", "inputs out --encoding srgb", "a.png: exists and was not written by dotmo"),
        ("note", "inputs/a.png out", "a model needs at least two images"),
        ("note", "inputs out --brackets 2", "a model needs at least two images"),
        ("masks/a.png.png", "inputs out --masks masks", "b.png.png: missing"),
        ("note", "inputs out --masks inputs", "move them to a separate directory"),
        ("note", "inputs out --masks inputs/c.png", "no such file or directory"),
        ("note", "inputs out --masks note", "not an image of 64×48"),
        ("note", "inputs out --set keypoint_limit=500", "keypoint_limit would have no effect"),
        ("note", "inputs out --single-camera", "b.png has size 48x64, expected 64x48 as in a.png"),
    ],
)
def test_reconstruct_invalid_input_prints_one_error_and_keeps_files(dotmo_cli, scene, user_path, arguments, message):
    write_image(Path("inputs/a.png"), scene.render_view(0)[:48, :64])
    write_image(Path("inputs/b.png"), scene.render_view(0)[:64, :48])
    Path(user_path).parent.mkdir(parents=True, exist_ok=True)
    Path(user_path).write_text("user data")
    status, _, (line,) = dotmo_cli("reconstruct", *arguments.split(), *FAST_OPERATOR)
    assert status == 1 and message in line and Path(user_path).read_text() == "user data"


def test_check_outputs_replaceable_accepts_opened_but_not_edited_database(project):
    def call_on_database(call):
        script = f"import pycolmap; database = pycolmap.Database.open('project/database.db'); {call}; database.close()"
        subprocess.run([sys.executable, "-c", script], check=True)

    call_on_database("database.num_images()")
    check_outputs_replaceable(project)
    call_on_database("database.clear_matches()")
    with pytest.raises(InputError, match="not written by dotmo"):
        check_outputs_replaceable(project)


def test_reconstruct_locked_workspace_fails(project, dotmo_cli):
    with open_workspace(project / "work"):
        status, _, (line,) = dotmo_cli("reconstruct", project / "images", project, *FAST_OPERATOR)
    assert status == 1 and "locked by another run" in line


@pytest.mark.slow
def test_reconstruction_protocol_strecha_cameras_give_small_pose_error(dotmo_cli, scene):
    for index in range(4):
        write_image(Path(f"inputs/{index}.png"), scene.render_view(index))
        Path(f"inputs/{index}.png.camera").write_text(scene.format_strecha_camera(index))
    overrides = "protocol=reconstruction", "data.root=inputs", "operators=[bandpass]", "baseline=untouched"
    assert dotmo_cli("evaluate", "output=run", *overrides)[0] == 0
    stock, combined = (row["scores"] for row in json.loads(Path("run/results.json").read_text())["summary"])
    assert combined["registered"] == 4 and combined["points"] > stock["points"]
    assert combined["pose_error"] < 0.5 and combined["position_error"] < 100


@pytest.mark.parametrize("pairs", ["exhaustive", "spatial"])
@pytest.mark.slow
def test_reconstruct_aliked_uses_its_operator_and_recovers_cameras(
    pairs, dotmo_cli, scene, shared, read_model, request
):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # The thread count changes the rounding of torch's sums.
    for index in range(5):
        write_image(Path("inputs", f"{index}.jpg"), scene.render_view(index), create_tags(scene.camera_centers[index]))
    mask = np.full(scene.render_view(0).shape[:2], 255, np.uint8)
    mask[:, :30] = 0
    write_image(Path("mask.png"), mask)
    features = "--features", "aliked", "--weights", f"ALIKED={shared / 'weights' / 'aliked-n16.pth'}"
    assert dotmo_cli("reconstruct", "inputs", "out", *features, "--pairs", pairs, "--masks", "mask.png")[0] == 0
    model = read_model("out/sparse/0")
    centers = np.array([model["centers"][f"{index}.jpg"] for index in range(5)])
    distances = np.linalg.norm(centers - centers[0], axis=1)
    expected_distances = np.linalg.norm(scene.camera_centers - scene.camera_centers[0], axis=1)
    assert distances == pytest.approx(expected_distances, abs=1)
    assert min(x for x, _ in model["keypoints"]["0.jpg"]) >= 30
    assert (np.array(Image.open("out/work/mapped/0.png")) == dotmo.tone_map("inputs/0.jpg", "aliked")).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--weights", "ALIKED=a.pth"], "write --features aliked"),
        (["--features", "aliked", "--weights", "ALIKED=a.pth"], "a.pth: not ALIKED weights"),
    ],
)
def test_reconstruct_invalid_weights_fail_before_writing(arguments, message, dotmo_cli, scene):
    for index in range(2):
        write_image(Path("inputs", f"{index}.jpg"), scene.render_view(index))
    status, _, errors = dotmo_cli("reconstruct", "inputs", "out", *arguments)
    assert status == 1 and len(errors) == 1 and message in errors[0] and not Path("out").exists()
