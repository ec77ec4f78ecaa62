import csv
import json
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean

import cv2
import numpy as np
import pytest

from dotmo.api import DEFAULT_OPERATOR
from dotmo.errors import InputError
from dotmo.evaluation.field import extractors, protocol
from dotmo.evaluation.field.cameras import read_camera
from dotmo.evaluation.field.frame_warp import FrameWarp
from dotmo.evaluation.field.matching import match_sift
from dotmo.evaluation.field.sets import find_sets, select_sets
from dotmo.evaluation.field.summary import summarize_ratios
from dotmo.evaluation.metrics import compute_sampson_distances
from dotmo.evaluation.protocol import encode_srgb_255
from dotmo.evaluation.results import ResultRow
from dotmo.geometry.homography import project
from dotmo.io.read import linearize, read_image
from dotmo.io.text import read_numbers
from dotmo.sfm.process import call_worker

K = np.array([[300.0, 0, 118], [0, 310, 92], [0, 0, 1]])
SIZE = (240, 180)
POSES = [((0, 0, 0), (0, 0, 0)), ((0.02, -0.1, 0.1), (0.9, 0.1, 0.2)), ((-0.06, 0.03, -0.1), (-0.2, 0.7, -0.3))]
PLANE_DEPTH = 5.0
COLMAP_REFERENCE_SCRIPT = """
import numpy as np, pycolmap
pycolmap.extract_features("colmap.db", "files", extraction_options={"num_threads": 1})
pycolmap.match_exhaustive("colmap.db", matching_options={"num_threads": 1, "sift": {"cpu_brute_force_matcher": True}})
database = pycolmap.Database.open("colmap.db")
ids = {image.name: image.image_id for image in database.read_all_images()}
points = {name: database.read_keypoints(image_id)[:, :2] - 0.5 for name, image_id in ids.items()}
np.savez("stock.npz", matches=database.read_matches(ids["0.png"], ids["1.png"]), **points)
"""


@pytest.fixture(scope="module")
def rgb_image(street):
    """uint8 (180, 240, 3) RGB."""
    exposed = street[60:240, 80:320] / np.quantile(street, 0.9)
    return (255 * exposed.clip(0, 1) ** 0.45).round().astype(np.uint8)


def render_view(rgb_image, rotation_vector, center):
    """Render the image as a plane in front of the first camera. Also return the camera-to-world rotation."""
    to_world = cv2.Rodrigues(np.array(rotation_vector, float))[0]
    homography = K @ to_world.T @ (np.eye(3) - np.outer(center, [0, 0, 1]) / PLANE_DEPTH) @ np.linalg.inv(K)
    return cv2.warpPerspective(rgb_image, homography, SIZE, flags=cv2.INTER_CUBIC), to_world


def write_camera(image_path, to_world, center):
    rows = [*K, (0, 0, 0), *to_world, center, SIZE]
    Path(f"{image_path}.camera").write_text("\n".join(" ".join(map(str, row)) for row in rows))


@pytest.fixture
def write_set(rgb_image, save):
    def write(directory, count=2, cameras=False):
        for index, (rotation_vector, center) in enumerate(POSES[:count]):
            view, to_world = render_view(rgb_image, rotation_vector, center)
            path = save(f"{directory}/{index}.png", view)
            if cameras:
                write_camera(path, to_world, center)

    return write


@pytest.fixture
def evaluate_field(dotmo_cli):
    """Runs `protocol=field`, and returns the scores by set and operator, stdout, and the lines of stderr."""
    pytest.importorskip("pycolmap")

    def run(*overrides):
        status, stdout, stderr_lines = dotmo_cli(
            "evaluate", "protocol=field", "data.root=root", "output=run", *overrides
        )
        assert status == 0, stderr_lines
        rows = json.loads(Path("run/results.json").read_text())["rows"]
        return {(row["scene"], row["operator"]): row["scores"] for row in rows}, stdout, stderr_lines

    return run


def test_extract_and_match_sift_with_default_options_equal_colmap_pipeline(rgb_image, save):
    pytest.importorskip("pycolmap")
    images = {f"{index}.png": render_view(rgb_image, *pose)[0] for index, pose in enumerate(POSES[:2])}
    images["wide.png"] = np.tile(rgb_image[70:110], (1, 15, 1))  # Over 3200 px, so COLMAP downsamples it.
    for name, image in images.items():
        save(f"files/{name}", image)
    subprocess.run([sys.executable, "-c", COLMAP_REFERENCE_SCRIPT], check=True, capture_output=True)
    stock = np.load("stock.npz")
    target = "dotmo.sfm.colmap.two_view.extract_sift"
    features_by_name = {name: call_worker(target, image, about=name, remedy="") for name, image in images.items()}
    for name, features in features_by_name.items():
        assert len(stock[name]) > 100
        np.testing.assert_allclose(features["points"], stock[name], atol=0.01)
    matches = np.hstack(match_sift(features_by_name["0.png"], features_by_name["1.png"]))
    colmap_matches = np.hstack(
        [features_by_name[f"{view}.png"]["points"][stock["matches"][:, view]] for view in (0, 1)]
    )
    expected_matches = colmap_matches[np.linalg.norm(colmap_matches[:, :2] - colmap_matches[:, 2:], axis=1) > 2]
    assert set(map(tuple, matches)) <= set(map(tuple, expected_matches))
    assert len(matches) == len(np.unique(expected_matches[:, :2].round(), axis=0)) > 50


def test_compute_sampson_distances_with_camera_files_matches_opencv():
    world = np.random.default_rng(0).uniform((-2, -2, 4), (2, 2, 9), (30, 3))
    projections = []
    for name, (rotation_vector, center) in zip("ab", POSES[1:]):
        to_world = cv2.Rodrigues(np.array(rotation_vector))[0]
        write_camera(name, to_world, center)
        projections.append(cv2.projectPoints(world, -np.array(rotation_vector), -to_world.T @ center, K, None)[0][:, 0])
    fundamental = read_camera(Path("a")).compute_fundamental_matrix(read_camera(Path("b")))
    assert compute_sampson_distances(fundamental, *projections).max() < 1e-6
    shifted_points = projections[1] + (1, 2)
    expected = [
        cv2.sampsonDistance(np.r_[point0, 1], np.r_[point1, 1], fundamental) ** 0.5
        for point0, point1 in zip(projections[0], shifted_points)
    ]
    np.testing.assert_allclose(compute_sampson_distances(fundamental, projections[0], shifted_points), expected)


@pytest.mark.parametrize("frame_index", range(4))
@pytest.mark.parametrize("peak", [1.0, 50.0])
def test_frame_warp_with_blob_returns_inverse_homography_and_preserves_range(frame_index, peak):
    rows, columns = np.indices((200, 300))
    blob = np.exp(-((columns - 190) ** 2 + (rows - 70) ** 2) / 72)[..., None]
    frame = linearize((255 * blob).round().astype(np.uint8)) * peak
    warped, to_frame = FrameWarp.sample(frame_index, np.random.default_rng(frame_index)).apply(frame)
    moments = cv2.moments(warped[..., 0])
    center = np.array([[moments["m10"], moments["m01"]]]) / moments["m00"]
    np.testing.assert_allclose(project(to_frame, center), [[190, 70]], atol=0.1)
    assert warped.shape[1] == round(240 * (1, 0.85, 0.7, 0.5)[frame_index])
    assert warped.max() == pytest.approx(peak, rel=0.1)


@pytest.mark.slow
def test_field_protocol_with_each_kind_counts_only_correct_matches(rgb_image, write_set, save, evaluate_field):
    write_set("root/tourist/wall")
    write_set("root/survey/true", cameras=True)
    write_set("root/survey/wrong", cameras=True)
    write_camera("root/survey/wrong/1.png", np.eye(3), (0, 1, 0))
    for name, second_frame in {"fixed": rgb_image, "bumped": np.roll(rgb_image, 9, 1)}.items():
        save(f"root/webcam/{name}/0.png", rgb_image)
        save(f"root/webcam/{name}/1.png", second_frame)
    save("root/daynight/unrelated/0.png", rgb_image)
    save("root/daynight/unrelated/1.png", np.zeros_like(rgb_image))
    rows = {name: scores for (name, _), scores in evaluate_field("operators=[]")[0].items()}
    assert rows["tourist/wall"]["matches"] == pytest.approx(rows["survey/true"]["matches"], rel=0.05)
    assert rows["survey/true"]["matches"] > 50 and rows["survey/true"]["error"] < 0.15
    assert rows["survey/wrong"]["matches"] < 0.2 * rows["survey/true"]["matches"]
    assert rows["webcam/fixed"]["matches"] > 20 and rows["webcam/bumped"]["matches"] < 2
    assert rows["daynight/unrelated"]["matches"] == 1


def test_field_protocol_with_flat_directory_compares_default_with_untouched(write_set, evaluate_field):
    write_set("root")
    rows, stdout, _ = evaluate_field()
    assert list(rows) == [("root", "untouched"), ("root", DEFAULT_OPERATOR)]
    untouched, mapped = (scores["matches"] for scores in rows.values())
    cell = f"{mapped:.1f} ({mapped / untouched:.2f})"
    assert 20 < mapped != untouched and cell in stdout and cell in Path("run/report.html").read_text()
    last = list(csv.DictReader(Path("run/results.csv").read_text().splitlines()))[-1]
    assert last["kind"] == "photos" and float(last["matches_ratio"]) == pytest.approx(mapped / untouched, abs=1e-4)


def test_summarize_ratios_with_several_sets_returns_geometric_mean_per_kind():
    counts_by_set = {"a": ("survey", 10, 40, 0.2), "b": ("survey", 1000, 500, 0.8), "c": ("webcam", 4, 12, np.nan)}
    rows = [
        ResultRow(
            name,
            operator,
            "colmap",
            {"matches": counts[index], "error": error * (1 + index), "keypoints": 9, "max_matches": counts[index]},
            kind,
        )
        for name, (kind, *counts, error) in counts_by_set.items()
        for index, operator in enumerate(("untouched", "mine"))
    ]
    content = summarize_ratios(rows, "untouched")
    assert content.summaries[1].scores["survey"] == pytest.approx(geometric_mean([40, 500]))
    assert content.tables["Results"] == [
        ["features", "operator", "webcam", "survey", "error", "keypoints"],
        ["colmap", "untouched", "4.0", "100.0", "0.400", "9"],
        ["colmap", "mine", "12.0 (3.00)", "141.4 (1.41)", "0.800 (2.00)", "9 (1.00)"],
    ]


@pytest.mark.slow
def test_field_protocol_with_mixed_file_formats_returns_equal_scores(rgb_image, write_set, save, evaluate_field):
    write_set("root/png")
    save("root/mixed/0.pfm", linearize(rgb_image))
    save("root/mixed/1.tif", render_view(rgb_image, *POSES[1])[0])
    rows = evaluate_field("operators=[]", "cache=null")[0]
    assert rows["mixed", "untouched"] == rows["png", "untouched"] and not Path("outputs/cache").exists()


def test_field_protocol_with_mask_drops_masked_keypoints(rgb_image, write_set, save, evaluate_field):
    for name in ("whole", "masked"):
        write_set(f"root/{name}")
    save("root/masked/mask.png", np.tile(np.uint8(255 * (np.arange(240) < 100)), (180, 1)))
    rows = evaluate_field("operators=[]")[0]
    assert 5 < rows["masked", "untouched"]["matches"] < 0.6 * rows["whole", "untouched"]["matches"]


@pytest.mark.slow
def test_field_protocol_with_cache_recomputes_only_changed_or_corrupt_entries(
    rgb_image, write_set, save, evaluate_field, monkeypatch
):
    def record_calls(module, name):
        calls = []
        original = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args, **kwargs: calls.append(args) or original(*args, **kwargs))
        return calls

    write_set("root", cameras=True)
    first_rows = evaluate_field("operators=[]")[0]
    view_calls = record_calls(protocol, "extract_view")
    worker_calls = record_calls(extractors, "call_worker")
    assert first_rows.items() <= evaluate_field("operators=[log]")[0].items()
    assert [method.name for _, _, method, *_ in view_calls] == ["log", "log"] and len(worker_calls) == 2
    save("root/0.png", rgb_image[::-1])
    assert evaluate_field("operators=[]")[0]["root", "untouched"]["matches"] < 10 and len(worker_calls) == 3
    for entry in Path("outputs/cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:99])
    assert evaluate_field("operators=[]")[0]["root", "untouched"]["matches"] < 10 and len(worker_calls) == 5


def test_field_protocol_with_large_and_single_image_sets_truncates_and_skips(
    rgb_image, write_set, save, evaluate_field
):
    write_set("root/two")
    write_set("root/three", count=3)
    save("root/cover.png", rgb_image)
    rows, _, (skip_warning, limit_warning) = evaluate_field("operators=[]", "protocol.photographs=2")
    assert "only one image" in skip_warning
    assert "root/three: matching the first 2 of 3" in limit_warning
    assert rows["three", "untouched"] == rows["two", "untouched"] and len(rows) == 2


def test_find_sets_with_nested_directories_infers_names_and_kinds(write_set, write_dng, save, rgb_image, dotmo_cli):
    for directory in ("webcam/yard", "webcam/roof", "survey/no_cameras", "2024/trip"):
        write_set(f"root/{directory}")
    write_set("root/lab", cameras=True)
    write_dng("root/2024/trip/2.dng")
    save("root/2024/trip/2.JPG", rgb_image)
    dotmo_cli("map", "root/lab", "root/lab/mapped", "--operator", "log")
    sets = find_sets(Path("root"), 0)
    assert [(image_set.name, image_set.kind) for image_set in sets] == [
        ("webcam/roof", "webcam"),
        ("webcam/yard", "webcam"),
        ("lab", "survey"),
        ("2024/trip", "photos"),
        ("survey/no_cameras", "photos"),
    ]
    assert [path.name for path in sets[3].paths] == ["0.png", "1.png", "2.JPG"]
    assert select_sets(sets, ["webcam", "trip"], Path("root")) == [*sets[:2], sets[3]]
    assert find_sets(Path("root"), 1)[0].frame_warps != sets[0].frame_warps


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("features=[orb]", "features: this protocol does not use it"),
        ("weights.DISK=x", "weights.DISK: this protocol"),
        ("leave_one_out.operators=[svr]", "leave_one_out.operators: this protocol"),
        ("data.root=null", "data.root=DIR"),
        ("data.root=nowhere", "nowhere: no such directory"),
        ("data.root=empty", "empty: no set to match"),
        ("data.scenes=[tourst]", "no set or kind named tourst"),
        ("protocol.extractor=orb", "protocol.extractor=orb: choose from colmap, colmap_gpu, opencv"),
        ("protocol.survey_size=0", "protocol.survey_size=0: give a whole number"),
        ("protocol.photographs=5000", "protocol.photographs=5000: give a whole number from 2 to 200"),
    ],
)
def test_field_protocol_with_invalid_setting_prints_one_error_line(override, message, write_set, dotmo_cli):
    write_set("root")
    Path("empty").mkdir()
    status, _, (error,) = dotmo_cli("evaluate", "protocol=field", "data.root=root", override)
    assert status == 1 and message in error


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        ("0.png.camera", None, "missing"),
        ("0.png.camera", lambda text: b"f = 300", "not a camera"),
        ("0.png.camera", lambda text: text.replace(b"1.0 0.0 0.0", b"3 0 0"), "rotation"),
        ("0.png.camera", lambda text: text.replace(b"0 0 0", b"0.1 0 0", 1), "undistort"),
        ("0.png.camera", lambda text: text.replace(b"240 180", b"480 360"), "has size 480×360, expected 240×180"),
        ("0.png", lambda data: data[:900], "copy or export it again"),
        ("0.png", lambda data: cv2.imencode(".png", np.zeros((9, 9), np.uint8))[1].tobytes(), "too small"),
    ],
)
def test_field_protocol_with_invalid_file_prints_one_error_line(name, corrupt, message, write_set, dotmo_cli):
    pytest.importorskip("pycolmap")
    write_set("root", cameras=True)
    path = Path("root", name)
    if corrupt:
        path.write_bytes(corrupt(path.read_bytes()))
    else:
        path.unlink()
    status, _, (error,) = dotmo_cli("evaluate", "protocol=field", "data.root=root", "operators=[]")
    assert status == 1 and f"{path}: " in error and message in error


def test_field_protocol_without_pycolmap_prints_install_command(write_set, dotmo_cli, monkeypatch):
    write_set("root")
    monkeypatch.setitem(sys.modules, "pycolmap", None)
    status, _, (error,) = dotmo_cli("evaluate", "protocol=field", "data.root=root")
    assert status == 1 and "pip install pycolmap" in error


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_extract_features_with_opencv_equals_sift_on_imread(suffix, rgb_image):
    path = Path(f"image{suffix}")
    cv2.imwrite(str(path), rgb_image[..., ::-1])
    keypoints, descriptors = cv2.SIFT_create().detectAndCompute(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), None)
    gray = extractors.decode_gray_with_opencv(encode_srgb_255(read_image(path).pixels).round().astype(np.uint8), path)
    features = extractors.extract_features(gray, "opencv", path, None)
    assert len(keypoints) > 100 and features["points"].tolist() == [list(keypoint.pt) for keypoint in keypoints]
    expected = descriptors / descriptors.sum(1, keepdims=True)
    np.testing.assert_allclose((features["descriptors"] / 512) ** 2, expected, atol=1e-6)
    assert len(extractors.extract_features(np.zeros_like(gray), "opencv", path, None)["descriptors"]) == 0


def test_extract_features_with_lower_colmap_limit_drops_the_finest_keypoints(rgb_image, monkeypatch):
    pytest.importorskip("pycolmap")
    assert extractors.COLMAP_MAX_FEATURES == {"colmap": 8192, "colmap_gpu": 7100}
    monkeypatch.setitem(extractors.COLMAP_MAX_FEATURES, "colmap_gpu", 30)  # So that a small image reaches it.
    cpu_points, gpu_points = (
        set(map(tuple, extractors.extract_features(rgb_image, name, Path("a"), Path("cache"))["points"]))
        for name in ("colmap", "colmap_gpu")
    )
    assert len(gpu_points) >= 30 and gpu_points < cpu_points


def test_evaluate_with_survey_size_scales_images_and_cameras(write_set, evaluate_field, monkeypatch):
    write_set("root", cameras=True)
    monkeypatch.setitem(sys.modules, "pycolmap", None)
    full, reduced, unchanged = (
        evaluate_field("operators=[]", "protocol.extractor=opencv", f"protocol.survey_size={size}")[0][
            "root", "untouched"
        ]
        for size in ("null", 150, 1000)
    )
    assert unchanged == full and reduced["keypoints"] < 0.7 * full["keypoints"]
    assert reduced["matches"] > 20 and reduced["error"] < 0.2


def summarize_counts(counts_by_set):
    """Each value is a set's kind, and the correct match counts of its one pair, untouched and mapped."""
    rows = [
        ResultRow(
            name, operator, "colmap", {"matches": 1 + count, "error": 2, "keypoints": 9, "max_matches": count}, kind
        )
        for name, (kind, *counts) in counts_by_set.items()
        for operator, count in zip(("untouched", "mine"), counts)
    ]
    return summarize_ratios(rows, "untouched")


def test_summarize_ratios_with_small_baselines_excludes_them_from_lowest_ratio():
    content = summarize_counts({"a": ("photos", 99, 149), "b": ("webcam", 29, 23), "c": ("webcam", 28, 0)})
    assert content.tables["Lowest ratio of any set"][1:] == [["mine", "b", "0.80"]]
    assert content.summaries[1].scores["lowest_ratio"] == pytest.approx(0.8)


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        (("photos", 0, 9), "10.0 (n/a)"),
        (("photos", 9, 12), "13.0 (n/a)"),
        (("webcam", 0, 0), "1.0 (n/a)"),
        (("webcam", 4, 9), "10.0 (2.00)"),
        (("photos", 99, 0), "1.0 (0.01)"),
    ],
)
def test_summarize_ratios_without_correct_matches_prints_no_ratio(counts, expected):
    content = summarize_counts({"a": counts})
    assert content.tables["Results"][2][2] == content.tables["Each set"][1][3] == expected


def test_summarize_ratios_without_survey_matches_prints_no_error_ratio():
    assert summarize_counts({"a": ("survey", 50, 0)}).tables["Results"][2][3] == "2.000 (n/a)"


@pytest.mark.parametrize(
    ("replacement", "cause"),
    [
        ("nan", "'nan' on line 1 is not finite"),
        ("300.0,", "'300.0,' on line 1 contains a comma"),
        ("3OO", "'3OO' on line 1 is not a number"),
        ("", "25 numbers, expected 24 or 26"),
        ("0", "focal length in K is 0"),
    ],
)
def test_read_camera_with_bad_focal_length_names_the_cause(replacement, cause):
    write_camera("a", np.eye(3), (0, 0, 0))
    Path("a.camera").write_text(Path("a.camera").read_text().replace("300.0", replacement))
    with pytest.raises(InputError, match=cause):
        read_camera(Path("a"))


@pytest.mark.parametrize(("name", "column_count"), [("H_1_2", 3), ("corrs.txt", 4)])
@pytest.mark.parametrize(
    ("token", "cause"),
    [("1,", "'1,' on line 4 contains a comma"), ("inf", "'inf' on line 4 is not finite"), ("1 1", "line 4 has")],
)
def test_read_numbers_with_bad_token_names_line_and_cause(name, column_count, token, cause):
    prefix = "1 " * (column_count - 1)
    Path(name).write_text(f"# comment\n{prefix}1\n\n{prefix}{token}\n")
    with pytest.raises(InputError, match=f"^{name}: {cause}"):
        read_numbers(Path(name), column_count)
