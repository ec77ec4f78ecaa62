import re
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from PIL.ExifTags import IFD, Base
from PIL.TiffImagePlugin import IFDRational

import dotmo
from dotmo.data.scenes import SAMPLES
from dotmo.io.color import encode_srgb
from dotmo.io.read import read_image
from dotmo.io.write import write_image
from dotmo.luminance import REC709
from dotmo.pipeline.brackets import merge_bracket
from dotmo.pipeline.brackets.alignment import align_frames
from dotmo.pipeline.brackets.frames import read_bracket_frames
from dotmo.pipeline.plan import plan_jobs

STOPS = (0, -2, 2)  # A camera's usual order.
MAP_COMMAND = ["map", "in", "out", "--operator", "log", "--brackets", "3"]


def apply_camera_curve(radiance):
    encoded = encode_srgb(radiance.clip(0, 1))
    return encoded + 0.7 * encoded * (1 - encoded) * (2 * encoded - 1)


def write_frame(path, radiance, stops, **tags):
    pixels = (255 * apply_camera_curve(radiance * 2.0**stops)).round().astype(np.uint8)
    tags = {"ExposureTime": 2.0**stops / 64, "FNumber": 4.0, "ISOSpeedRatings": 100} | tags
    write_image(Path(path), pixels, {name: value for name, value in tags.items() if value is not None})
    return Path(path)


def write_bracket(radiance, prefix="in/a"):
    return [write_frame(f"{prefix}{index}.jpg", radiance, stops) for index, stops in enumerate(STOPS)]


def normalize_exposure(radiance):
    return radiance * np.float32(0.12 / np.exp(np.log(radiance.clip(1e-6)).mean()))


def create_homography(degrees, dx, dy):
    homography = np.vstack([cv2.getRotationMatrix2D((200, 150), degrees, 1), [0, 0, 1]])
    homography[:2, 2] += dx, dy
    return homography


def warp_image(radiance, homography):
    size = radiance.shape[1::-1]
    return cv2.warpPerspective(radiance, homography, size, flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT)


def compute_relative_errors(pixels, expected):
    """Evaluated where some frame is well exposed, and up to a global scale, which a JPEG does not determine."""
    luma = expected @ REC709
    is_usable = np.zeros(luma.shape, bool)
    for stops in STOPS:
        is_usable |= (apply_camera_curve(luma * 2.0**stops) > 0.2) & (
            apply_camera_curve(expected.max(2) * 2.0**stops) < 0.9
        )
    ratios = (pixels @ REC709)[is_usable] / luma[is_usable]
    return abs(ratios / np.median(ratios) - 1)


@pytest.fixture(scope="module")
def night():
    return normalize_exposure(read_image(SAMPLES / "room_1_1" / "1_night.exr").pixels)


@pytest.fixture(scope="module")
def day(street):
    return normalize_exposure(street)


@pytest.mark.parametrize(
    "tags",
    [
        [{}, {}, {}],
        [{}, {"ExposureTime": 1 / 64, "FNumber": 8.0}, {"ExposureTime": 1 / 64, "ISOSpeedRatings": 400}],
        [{"FNumber": 0.0}] * 3,
    ],
    ids=["time", "aperture and ISO", "manual lens"],
)
def test_merge_bracket_unknown_tone_curve_gives_true_radiance(tags, night):
    paths = [write_frame(f"{stops}.jpg", night, stops, **frame_tags) for stops, frame_tags in zip(STOPS, tags)]
    assert np.percentile(compute_relative_errors(merge_bracket(paths).pixels, night), 90) < 0.03
    assert np.median(compute_relative_errors(read_image(paths[0]).pixels, night)) > 0.1


@pytest.mark.parametrize("stops", [(-1, 2), (-4, -2, 0, 2, 4)])
def test_merge_bracket_two_or_five_frames_gives_true_radiance(stops, night):
    merged = merge_bracket([write_frame(f"{value}.jpg", night, value) for value in stops])
    assert np.median(compute_relative_errors(merged.pixels, night)) < 0.02
    assert merged.metadata["ExposureTime"] == 2.0 ** stops[(len(stops) - 1) // 2] / 64


def write_raw(path, radiance, time):
    tags = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2)), (33434, "2I", 1, (1, time))]
    tags += [(50706, "B", 4, (1, 4, 0, 0)), (50717, "H", 1, 16383), (50728, "2I", 3, (1,) * 6)]
    mosaic = (radiance.clip(0, 1) * 16383).round().astype(np.uint16)
    tifffile.imwrite(path, mosaic, photometric=32803, extratags=tags, metadata=None)
    return Path(path)


def test_merge_bracket_raw_with_rounded_times_gives_true_radiance(night):
    pytest.importorskip("rawpy")
    expected = cv2.GaussianBlur(night.mean(2), (0, 0), 2)  # Smooth enough for any demosaicing.
    paths = [write_raw(f"{time}.dng", expected * 2.0**stops, time) for stops, time in ((0, 125), (-3, 1000), (3, 15))]
    merged = merge_bracket(paths).pixels[..., 1]
    for low, high in ((0.002, 0.05), (0.05, 0.6), (1, 5)):
        band = (low < expected) & (expected < high)
        assert np.percentile(abs(merged[band] / expected[band] - 1), 75) < 0.01


@pytest.mark.parametrize("longest_side", [2048, 200])
def test_align_frames_hand_held_recovers_homographies(longest_side, day, monkeypatch):
    monkeypatch.setattr("dotmo.pipeline.brackets.alignment.MAX_PREVIEW_SIDE", longest_side)
    homographies = {-2: create_homography(1.5, 7.3, -4.6), 0: np.eye(3), 2: create_homography(-2, -11.5, 6.2)}
    paths = [write_frame(f"{stops}.jpg", warp_image(day, homographies[stops]), stops) for stops in STOPS]
    frames = read_bracket_frames(paths, None)
    assert align_frames(frames, 1) == []
    corners = np.float64([[[0, 0], [399, 0], [0, 299], [399, 299]]])
    for frame, expected in zip(frames, homographies.values()):
        warped_corners = cv2.perspectiveTransform(corners, frame.reference_to_frame)
        assert abs(warped_corners - cv2.perspectiveTransform(corners, expected)).max() < 0.25
    assert np.median(compute_relative_errors(merge_bracket(paths).pixels, day)) < 0.02


def test_merge_bracket_moving_object_appears_only_as_in_reference_frame(night):
    scenes = [night.copy() for _ in STOPS]
    regions = [np.s_[200:260, left : left + 50] for left in (40, 160, 280)]
    for scene, region in zip(scenes, regions):
        scene[region] = 0.01
    merged = merge_bracket([write_frame(f"{stops}.jpg", scene, stops) for stops, scene in zip(STOPS, scenes)]).pixels
    denoised = [cv2.GaussianBlur(image[190:270], (0, 0), 1) for image in (merged, scenes[0])]
    assert np.percentile(compute_relative_errors(*denoised), 99) < 0.1


def test_blend_frames_small_strips_match_single_strip(day, monkeypatch):
    paths = write_bracket(day)
    expected = merge_bracket(paths).pixels
    monkeypatch.setattr("dotmo.pipeline.brackets.blending.STRIP_PIXEL_COUNT", 1)
    np.testing.assert_allclose(merge_bracket(paths).pixels, expected, rtol=0.01, atol=1e-5)


def count_matches(features0, features1):
    points0, descriptors0 = features0
    points1, descriptors1 = features1
    pairs = cv2.BFMatcher().knnMatch(descriptors0, descriptors1, 2)
    matches = [best for best, second in pairs if best.distance < 0.8 * second.distance]
    offsets = [np.subtract(points0[match.queryIdx].pt, points1[match.trainIdx].pt) for match in matches]
    return sum(np.hypot(*offset) < 3 for offset in offsets)


@pytest.mark.slow
def test_merge_bracket_night_scene_gives_more_day_matches_than_any_frame(night):
    paths = write_bracket(night)
    # A stored model, so that retraining the default does not change this measure of the merge.
    operator = dotmo.load(Path(__file__).parents[1] / "released/format_2/pyramid.safetensors")
    images = [SAMPLES / "room_1_1" / "0_day.exr", merge_bracket(paths).pixels, *paths]
    day, merged, *frames = (
        cv2.SIFT_create().detectAndCompute(dotmo.tone_map(image, operator), None) for image in images
    )
    assert count_matches(merged, day) > max(count_matches(frame, day) for frame in frames)


def test_map_brackets_in_subdirectories_are_named_after_first_file(crop, dotmo_cli):
    radiance = normalize_exposure(crop)
    for prefix in ("in/a", "in/z"):
        write_bracket(radiance, prefix)
    for name, stops in zip("xyz", (2, -2, 0)):
        write_frame(f"in/m/{name}.jpg", radiance, stops, Artist=name)
    assert dotmo_cli(*MAP_COMMAND) == (0, "3 mapped, 0 up to date, 0 failed in out\n", [])
    assert sorted(map(str, Path("out").rglob("*.*"))) == ["out/a0.png", "out/m/x.png", "out/z0.png"]
    assert Image.open("out/m/x.png").getexif()[315] == "z"


def test_map_bracket_with_any_changed_file_is_recomputed(crop, dotmo_cli):
    write_bracket(normalize_exposure(crop))
    dotmo_cli(*MAP_COMMAND)
    for index, stops in enumerate(STOPS):
        assert dotmo_cli(*MAP_COMMAND)[1].startswith("0 mapped, 1 up to date")
        write_frame(f"in/a{index}.jpg", normalize_exposure(crop), stops, Artist="new")
        assert dotmo_cli(*MAP_COMMAND)[1].startswith("1 mapped")
    assert dotmo_cli(*MAP_COMMAND[:-2])[1].startswith("3 mapped")


def test_map_bracket_with_unreadable_raw_uses_jpegs(crop, dotmo_cli):
    for path in write_bracket(normalize_exposure(crop)):
        path.with_suffix(".nef").write_bytes(b"truncated")
    status, output, lines = dotmo_cli(*MAP_COMMAND)
    assert status == 0 and output.startswith("1 mapped") and "3 RAW+JPEG" in lines[0]


def test_map_indivisible_file_count_fails_before_writing(crop, dotmo_cli):
    write_bracket(normalize_exposure(crop))
    write_frame("in/b.jpg", crop, 0)
    status, _, (line,) = dotmo_cli(*MAP_COMMAND)
    assert status == 1 and "4 image(s)" in line and "b.jpg" in line and not Path("out").exists()
    assert "from 1 to" in dotmo_cli(*MAP_COMMAND[:-1], "0")[2][0]


@pytest.mark.parametrize(
    ("corrupt_group", "message"),
    [
        (lambda day, night: write_frame("in/b2.jpg", night, 2), "not one view"),
        (lambda day, night: write_frame("in/b2.jpg", day[:, ::-1], 2), "not one view"),
        (lambda day, night: write_frame("in/b2.jpg", day[:200], 2), "differ in size"),
        (lambda day, night: [write_frame(f"in/b{index}.jpg", day, 0) for index in range(3)], "same exposure"),
        (lambda day, night: Path("in/b2.jpg").write_bytes(b"truncated"), "not a readable image"),
    ],
)
def test_map_invalid_bracket_fails_only_that_group(corrupt_group, message, day, night, crop, dotmo_cli):
    write_bracket(normalize_exposure(crop))
    write_bracket(day, "in/b")
    corrupt_group(day, night)
    status, _, (line,) = dotmo_cli(*MAP_COMMAND)
    assert status == 1 and message in line and "in/b2.jpg" in line
    assert [path.name for path in Path("out").iterdir()] == ["a0.png"]


@pytest.mark.parametrize("stops", [(-14, 0, 2), (-2, 0, 14)])
def test_merge_bracket_black_or_saturated_frame_warns_once(stops, day):
    merged = merge_bracket([write_frame(f"{value}.jpg", day, value, ExposureTime=2.0**value) for value in stops])
    assert len(merged.warnings) == 1 and np.median(compute_relative_errors(merged.pixels, day)) < 0.03


def test_merge_bracket_real_hand_held_recovers_highlights(shared):
    middle, dark, bright = sorted((shared / "data" / "brackets" / "handheld").iterdir())
    merged = merge_bracket([middle, dark, bright])
    sky = np.s_[5:40, 480:600]
    assert not merged.warnings and read_image(middle).pixels[sky].min() > 0.8
    assert np.median(merged.pixels[sky][..., 2] / merged.pixels[sky][..., 0]) > 1.3  # The blue of the sky is recovered.


def write_frame_with_pillow(path, radiance, stops, tags):
    """Write a JPEG with exactly these EXIF tags, through Pillow alone."""
    exif = Image.Exif()
    exif[IFD.Exif] = {Base[name]: value for name, value in tags.items()}
    pixels = (255 * apply_camera_curve(radiance * 2.0**stops)).round().astype(np.uint8)
    Image.fromarray(pixels).save(path, exif=exif, quality=98, subsampling="4:4:4")
    return Path(path)


def parse_estimated_stops(warnings):
    return [float(stops) for stops in re.findall(r"estimated (\S+) stops apart", " ".join(warnings))]


def test_plan_jobs_unpadded_numbers_form_consecutive_brackets():
    Path("in").mkdir()
    for index in range(1, 13):
        Path(f"in/{index}.jpg").touch()
    jobs = plan_jobs(Path("in"), Path("out"), [".png"], bracket_size=3).jobs
    assert [[int(path.stem) for path in job.sources] for job in jobs] == np.arange(1, 13).reshape(4, 3).tolist()


@pytest.mark.parametrize(
    "make_tags",
    [
        lambda stops: {"ShutterSpeedValue": IFDRational(-stops), "ApertureValue": IFDRational(6)},
        lambda stops: {"ShutterSpeedValue": IFDRational(7), "ApertureValue": IFDRational(6 - stops)},
        lambda stops: {
            "ExposureTime": IFDRational(1, 100),
            "ISOSpeedRatings": min(int(51200 * 2.0**stops), 65535),
            "RecommendedExposureIndex": int(51200 * 2.0**stops),
        },
    ],
    ids=["APEX time", "APEX aperture", "saturated ISO"],
)
def test_merge_bracket_alternative_tags_give_true_radiance(make_tags, night):
    merged = merge_bracket([write_frame_with_pillow(f"{stops}.jpg", night, stops, make_tags(stops)) for stops in STOPS])
    assert merged.warnings == []
    assert np.percentile(compute_relative_errors(merged.pixels, night), 90) < 0.03


@pytest.mark.parametrize(
    ("stops", "tags"),
    [
        (2, {"ExposureTime": None}),
        (2, {"ISOSpeedRatings": None}),
        (2, {"ISOSpeedRatings": 65535}),
        (-5.8, {"ExposureTime": 2.0**-2 / 64}),
        (-1, {"ExposureTime": 2.0**2 / 64}),
    ],
    ids=["no time", "no ISO", "saturated ISO", "darker than tagged", "wrong order"],
)
def test_merge_bracket_one_frame_with_bad_tags_estimates_its_ratio(stops, tags, night):
    other_stops = (0, -2) if stops > 0 else (0, 2)
    paths = [
        write_frame("bad.jpg", night, stops, **tags),
        *(write_frame(f"{value}.jpg", night, value) for value in other_stops),
    ]
    merged = merge_bracket(paths)
    assert parse_estimated_stops(merged.warnings) == pytest.approx([abs(stops)], abs=0.25)
    assert np.median(compute_relative_errors(merged.pixels, night)) < 0.02


@pytest.mark.parametrize("tags", [{}, {"ExposureTime": IFDRational(1, 64)}], ids=["missing", "constant"])
def test_merge_bracket_no_usable_tags_gives_radiance_up_to_an_exponent(tags, night):
    merged = merge_bracket([write_frame_with_pillow(f"{stops}.jpg", night, stops, tags) for stops in STOPS])
    estimates = parse_estimated_stops(merged.warnings)
    # No pixel reveals the exponent: `apply_camera_curve` has 1.35 times the mid-tone slope of the assumed sRGB.
    assert estimates == pytest.approx([2 * 1.35] * 2, abs=0.15)
    assert np.median(compute_relative_errors(merged.pixels.clip(0) ** (2 / np.mean(estimates)), night)) < 0.04


def test_merge_bracket_untagged_linear_files_give_true_radiance(night, save):
    """The brightest frame has so little contrast that it resembles a signal on a black level."""
    radiance = (0.05 + night.mean(2, keepdims=True)).clip(0, 3.5)
    frames = {stops: (65535 * (radiance * 2.0**stops).clip(0, 1)).round().astype(np.uint16) for stops in (0, -2, 3.5)}
    merged = merge_bracket([save(f"{stops}.tif", frame) for stops, frame in frames.items()])
    assert parse_estimated_stops(merged.warnings) == [2.0, 3.5]
    assert np.percentile(abs(merged.pixels / radiance - 1), 90) < 0.02


def test_merge_bracket_noise_only_frame_is_dropped(night):
    paths = [write_frame(f"{stops}.jpg", night, stops) for stops in (-2, 0, 2, 4)]
    noise = np.random.default_rng(0).normal(0.002, 0.001, night.shape)
    merged = merge_bracket([write_frame("noise.jpg", noise, 0, ExposureTime=2.0**-4 / 64), *paths])
    assert merged.warnings == ["noise.jpg: dropped from its bracket, because it is black or saturated"]
    assert merged.metadata["ExposureTime"] == 1 / 64
    assert np.median(compute_relative_errors(merged.pixels, night)) < 0.02


def test_merge_bracket_untagged_frame_without_overlap_is_dropped(day):
    radiance = day.clip(0, 0.3)
    radiance[100:120, 100:120] = 2000
    merged = merge_bracket([write_frame_with_pillow(f"{stops}.jpg", radiance, stops, {}) for stops in (-12, 0, 2)])
    assert any(note.startswith("-12.jpg: dropped from its bracket, because neither EXIF") for note in merged.warnings)


def test_merge_bracket_all_frames_black_raises_input_error(crop):
    with pytest.raises(dotmo.InputError, match="every frame is black or saturated"):
        merge_bracket(write_bracket(0 * crop))


@pytest.mark.parametrize("shape", [(1, 4800), (4800, 1), (1, 40_000), (3, 4800), (2, 2), (1, 1)])
def test_merge_bracket_extreme_aspect_ratio_gives_true_radiance(shape):
    radiance = np.geomspace(0.05, 2, np.prod(shape)).reshape(*shape, 1).repeat(3, 2)
    merged = merge_bracket(write_bracket(radiance))
    assert merged.pixels.shape == radiance.shape
    if radiance.size > 100:
        assert np.median(compute_relative_errors(merged.pixels, radiance)) < 0.03
