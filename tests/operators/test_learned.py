from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

import dotmo
from dotmo.api import WEIGHTS_DIRECTORY
from dotmo.config import read_group
from dotmo.io.models import read_model, write_model
from dotmo.operators.registry import build_operator

both = pytest.mark.parametrize("name", ["cnn", "pyramid"])


def test_untrained_cnn_is_the_bandpass_operator(street):
    untrained = dotmo.tone_map(street, build_operator({**read_group("operator", "cnn"), "gain": 1}))
    gap = abs(untrained.astype(int) - dotmo.tone_map(street, "bandpass"))
    assert gap.max() <= 3 and gap.mean() < 0.3  # Small blurs in a row are not quite one Gaussian.


@pytest.mark.parametrize("turn", [np.rot90, np.fliplr])
@pytest.mark.parametrize("overrides", [[], ["working_megapixels=0.02"]])
@both
def test_turning_the_image_turns_the_output(name, turn, overrides, street):
    image, operator = street[:201, :303], dotmo.load(name, overrides)
    assert abs(turn(dotmo.tone_map(image, operator)).astype(int) - dotmo.tone_map(turn(image), operator)).max() <= 1


@pytest.mark.parametrize("overrides", [[], ["working_megapixels=0.01"]])
def test_an_edge_stays_in_place_and_flat_areas_stay_empty(overrides):
    step = np.ones((100, 600), np.float32)
    step[:, 300:] = 2
    row = dotmo.tone_map(step, dotmo.load("cnn", overrides))[50].astype(int)
    assert row[280:300].max() < 127.5 < row[300:320].min()
    assert abs(row[:100] - 127.5).max() <= 1.5 and abs(row[-100:] - 127.5).max() <= 1.5


@pytest.mark.parametrize("degrees", [7, 30, 45])
@pytest.mark.parametrize("contrast", [1.3, 10])
@both
def test_a_straight_edge_gets_no_keypoints(name, degrees, contrast):
    y, x = np.mgrid[-100:100, -100:100]
    distance = x * np.cos(np.radians(degrees)) + y * np.sin(np.radians(degrees))
    image = dotmo.tone_map(contrast ** (0.5 * np.tanh(distance / 1.2)), name)
    assert not cv2.SIFT_create().detect(image, (np.hypot(x, y) < 70).astype(np.uint8))


@pytest.mark.parametrize("overrides", [[], ["working_megapixels=0.01"]])
def test_the_default_leaves_an_edge_in_place_and_flat_areas_flat(overrides):
    step = np.ones((100, 900), np.float32)
    step[:, 450:] = 2
    row = dotmo.tone_map(step, dotmo.load("pyramid", overrides))[50].astype(int)
    assert abs(np.diff(row).argmax() - 449) <= 1 and np.ptp(row[:50]) <= 1 and np.ptp(row[-50:]) <= 1


def test_detail_finer_than_the_working_size_reaches_the_output(street):
    luma, operator = street.mean(2), dotmo.load("pyramid", ["working_megapixels=0.02"])
    stripes = np.float32(np.arange(400) % 2 - 0.5)
    change = dotmo.tone_map(luma * (1 + 0.3 * stripes), operator).astype(int) - dotmo.tone_map(luma, operator)
    assert (change * np.sign(stripes)).mean() > 2


def correct_matches(near, far, ratio):
    """At COLMAP's threshold."""
    (keys, described), (far_keys, queries) = (
        cv2.SIFT_create(contrastThreshold=0.02).detectAndCompute(image, None) for image in (near, far)
    )
    passed = [m for m, n in cv2.BFMatcher().knnMatch(queries, described, 2) if m.distance < 0.8 * n.distance]
    ends = np.unique([(*keys[m.trainIdx].pt, *far_keys[m.queryIdx].pt) for m in passed], axis=0)
    return (np.linalg.norm(ends[:, :2] / ratio - ends[:, 2:], axis=1) < 2).sum()


def test_the_default_has_no_favourite_size(street):
    """A shrunk copy shares even its noise with the original, which is the plain picture's best case."""
    counts = []
    for ratio in (1.4, 2, 2.8):
        far = cv2.resize(street, None, fx=1 / ratio, fy=1 / ratio, interpolation=cv2.INTER_AREA)
        pictures = [[dotmo.tone_map(each, name) for each in (street, far)] for name in (None, "exposure")]
        counts.append([correct_matches(near, shrunk, ratio) for near, shrunk in pictures])
    default, plain = np.array(counts).T
    assert (default > plain).all() and plain.min() > 50


@pytest.mark.parametrize(("code", "noise"), [(3, 1), (7, 1.5), (190, 2)])
@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_noise_in_black_or_in_sky_gets_next_to_no_keypoints(code, noise, suffix, street):
    codes = np.random.default_rng(0).normal(code, noise, (600, 700)).clip(0).round().astype(np.uint8)
    codes[150:450, 150:550] = dotmo.tone_map(street, "exposure")
    cv2.imwrite(f"framed{suffix}", codes)
    keys = cv2.SIFT_create(contrastThreshold=0.02).detect(dotmo.tone_map(f"framed{suffix}"))
    outside = [max(abs(key.pt[0] - 350) - 200, abs(key.pt[1] - 300) - 150) > 2 * key.size for key in keys]
    assert len(keys) > 500 and np.mean(outside) < 0.05


def test_a_model_file_holds_all_of_its_constants(crop):
    for name in ("cnn", "pyramid", "svr", "aliked", "corners"):
        stored = read_model(WEIGHTS_DIRECTORY / f"{name}.safetensors")
        assert stored.settings == read_group("operator", name)
        wider = {**stored.settings["bands"], "sigmas": [0.9, 1.5, 2.5, 4.0, 9.0]}
        write_model(Path("wider.safetensors"), replace(stored, settings={**stored.settings, "bands": wider}))
        assert (dotmo.tone_map(crop, "wider.safetensors") != dotmo.tone_map(crop, name)).mean() > 0.3


def test_with_a_fixed_level_it_compiles_as_one_graph(crop):
    operator, image = dotmo.load(), torch.from_numpy(crop).permute(2, 0, 1)[None]
    compiled = torch.compile(operator, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(image, torch.tensor([0.25])), operator(image, 0.25))


@pytest.mark.cuda
def test_replays_in_a_cuda_graph():
    operator, frames = dotmo.load().cuda(), torch.rand(2, 1, 120, 160, device="cuda")
    operator(frames, 0.5)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = operator(frames, 0.5)
    frames.copy_(torch.rand_like(frames))
    graph.replay()
    torch.testing.assert_close(output, operator(frames, 0.5), atol=1 / 255, rtol=0)


@pytest.mark.parametrize(("name", "reach"), [("cnn", 150), ("pyramid", 400)])
def test_in_a_stream_a_lamp_leaves_the_rest_alone(name, reach, street):
    before = torch.from_numpy(np.hstack([street, street[:, : reach - 150]])).permute(2, 0, 1)[None]
    after = before.clone()
    after[..., :100] *= 1000
    operator = dotmo.load(name)
    stream = dotmo.Stream(operator, adaptation=0)
    stream(torch.zeros_like(before))  # A black first frame must not set the level.
    assert (stream(before) - stream(after))[..., 100 + reach :].abs().max() < 1 / 255
    assert (operator(before) - operator(after))[..., 100 + reach :].abs().max() > 10 / 255


def test_a_stream_moves_its_level_by_the_given_share():
    stream = dotmo.Stream(dotmo.load("bandpass"), adaptation=0.25)
    for value in (1.0, 16.0):
        stream(torch.full((1, 1, 4, 4), value))
    assert stream.log_level.exp().item() == pytest.approx(2)


def test_noise_in_a_real_black_backdrop_gets_next_to_no_keypoints(shared):
    picture = dotmo.tone_map(shared / "data" / "awkward" / "black_backdrop.jpg")
    keys = cv2.SIFT_create(contrastThreshold=0.02).detect(picture)
    outside = [max(abs(key.pt[0] - 300) - 100, abs(key.pt[1] - 225) - 75) > 2 * key.size for key in keys]
    assert len(keys) > 500 and np.mean(outside) < 0.05


def test_every_interface_maps_the_operators_own_mix_of_colours(street, save, dotmo_cli):
    operator = dotmo.load("pyramid", ["channel_weights=[0.0,0.25,0.75]"])
    expected = dotmo.tone_map(street @ np.float32([0, 0.25, 0.75]), operator).astype(int)
    dotmo_cli("map", save("a.exr", street), "out", "--set", "channel_weights=[0.0,0.25,0.75]")
    streamed = 255 * dotmo.Stream(operator)(torch.from_numpy(street).permute(2, 0, 1)[None])[0, 0].numpy()
    for output in (dotmo.tone_map(street, operator), cv2.imread("out/a.png", 0), streamed.round()):
        assert abs(output - expected).max() <= 1
    assert abs(dotmo.tone_map(street @ np.float32([0.75, 0.25, 0]), operator) - expected).mean() > 1


@pytest.mark.parametrize("weights", ["[0.5,0.5]", "[1.0,1.0,1.0]", "[-0.5,1.0,0.5]"])
def test_a_mix_of_colours_that_is_no_mean_is_refused(weights):
    with pytest.raises(dotmo.InputError, match="channel_weights"):
        dotmo.load("pyramid", [f"channel_weights={weights}"])
