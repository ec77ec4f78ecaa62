"""The features implemented from their papers, on closed-form cases and on their stated invariances."""

from itertools import permutations
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

import dotmo
from dotmo.data.scenes import SAMPLES
from dotmo.features import histograms
from dotmo.features.detectors import compute_susan_response, detect_susan
from dotmo.features.extractor import load_extractor
from dotmo.features.fit import fit_features
from dotmo.features.ldahash import binarize_descriptors, fit_ldahash
from dotmo.features.matching import compute_distances
from dotmo.features.surf import compute_box_hessian, detect_fast_hessian
from dotmo.features.tilde import compute_tilde_response
from dotmo.filters import blur
from dotmo.io.models import read_model


def make_ramp(size, degrees):
    y, x = np.mgrid[:size, :size]
    return torch.tensor((x * np.cos(np.radians(degrees)) + y * np.sin(np.radians(degrees))) / 100).float()[None, None]


def make_texture(size):
    return blur(torch.rand(8, 1, size, size), 1.5)


def test_detect_susan_with_rectangle_line_and_dot_finds_only_corners():
    image = np.full((60, 80), 50, np.uint8)
    image[10:30, 10:40] = image[45] = image[20, 60] = 150
    # A quadrant of the disk holds 4 + 4 + 3 + 2 pixels.
    assert compute_susan_response(image, 20)[10, 10] == 37 / 2 - 13
    points = np.round([keypoint.pt for keypoint in detect_susan(image, 20, 4)])
    assert sorted(points.tolist()) == [[10, 10], [10, 29], [39, 10], [39, 29]]
    assert not detect_susan(image // 10, 20, 4)


@pytest.mark.parametrize("stride", [1, 2])
def test_compute_box_hessian_with_quadratic_image_matches_closed_form(stride):
    """With lobes of 3, x² gives the second difference 2·3², and xy gives 4·2² on 9 of a lobe's 15 pixels."""
    y, x = np.mgrid[:20, :24].astype(float)
    response = compute_box_hessian(cv2.integral(x**2 + 3 * y**2 + 2 * x * y), 3, stride)
    expected = np.zeros((20, 24))
    expected[4:-4, 4:-4] = 18 * (3 * 18) - (0.9 * 2 * 16 * 9 / 15) ** 2
    np.testing.assert_allclose(response, expected[::stride, ::stride], rtol=1e-6)


@pytest.mark.parametrize("sigma", [3, 6, 12])
def test_detect_fast_hessian_with_gaussian_blob_recovers_position_and_scale(sigma):
    y, x = np.mgrid[:200, :200]
    blob = np.uint8(250 * np.exp(-((x - 101.3) ** 2 + (y - 96.6) ** 2) / (2 * sigma**2)))
    best = max(detect_fast_hessian(blob, 100), key=lambda keypoint: keypoint.response)
    assert best.pt == pytest.approx((101.3, 96.6), abs=0.05 * sigma)
    assert 0.6 < best.size / 2 / sigma < 0.8  # Box filters peak at about 0.7 of a Gaussian's sigma.


def test_compute_gloh_with_ramp_fills_one_orientation_bin_per_region():
    cells = histograms.compute_gloh(make_ramp(32, 90)).view(17, 16).numpy()
    assert cells[:, 4].min() > 0.1 and cells.sum() == pytest.approx(cells[:, 4].sum(), rel=1e-4)


def test_compute_gloh_with_90_degree_rotation_shifts_sectors_and_orientations():
    patches = make_texture(32)
    original, rotated = (
        histograms.compute_gloh(batch).view(-1, 17, 16) for batch in (patches, patches.rot90(-1, (2, 3)))
    )
    rings = original[:, 1:].view(-1, 2, 8, 16).roll((2, 4), (2, 3)).flatten(1, 2)
    torch.testing.assert_close(rotated, torch.cat([original[:, :1].roll(4, 2), rings], 1), atol=1e-4, rtol=0)


def test_compute_liop_with_rotation_gain_and_offset_is_invariant():
    patches = make_texture(41)
    original, *changed = (
        histograms.compute_liop(batch) for batch in (patches, patches.rot90(1, (2, 3)), 0.2 * patches + 0.5)
    )
    assert all(torch.cosine_similarity(original, descriptors).min() > 0.995 for descriptors in changed)
    assert torch.cosine_similarity(original, original.roll(1, 0)).max() < 0.8


def test_liop_on_a_ramp_sees_the_eight_orders_in_which_opposite_neighbors_are_extremes():
    codes = histograms.compute_liop(make_ramp(41, 17)).view(6, 24).sum(0).nonzero().flatten().tolist()
    assert codes == [index for index, ranks in enumerate(permutations(range(4))) if ranks[0] + ranks[2] == 3]


def test_compute_lbp_with_ramp_flat_and_impulse_returns_expected_patterns():
    sloped, flat = (
        histograms.compute_lbp(patch).view(16, 59) for patch in (make_ramp(36, 10), torch.full((1, 1, 36, 36), 0.3))
    )
    # Uniform patterns are numbered in ascending order from 1; the ramp's bright neighbors are 7, 0, 1 and 2.
    uniform = [code for code in range(256) if (code ^ (code >> 1 | (code & 1) << 7)).bit_count() <= 2]
    assert len(uniform) == 58
    assert (sloped[:, 1 + uniform.index(0b10000111)] == 64).all()
    assert (flat[:, 58] == 64).all()
    spike = torch.zeros(1, 1, 36, 36)
    spike[..., 4, 30] = 1
    assert histograms.compute_lbp(spike).view(16, 59)[:, 1].tolist() == [0, 0, 0, 1] + 12 * [0]


def test_extract_with_rsift_pca_matches_opencv_and_scikit_learn(load_day_image):
    keypoints = load_extractor("sift").detect(load_day_image(), None, 2000)
    sift = cv2.SIFT_create().compute(load_day_image(), keypoints)[1]
    expected = np.sqrt(abs(PCA(80, svd_solver="full").fit_transform(np.sqrt(sift / sift.sum(1, keepdims=True)))))
    descriptors = load_extractor("rsift_pca").fit_projections([load_day_image()]).extract(load_day_image()).descriptors
    np.testing.assert_allclose(abs(descriptors), expected / np.linalg.norm(expected, axis=1, keepdims=True), atol=0.01)


def test_fit_ldahash_with_noisy_dimensions_projects_onto_stable_ones():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(2000, 16))
    descriptors0, descriptors1 = (points + rng.normal(size=points.shape) * np.repeat([2, 0.05], 8) for _ in range(2))
    weights = fit_ldahash(descriptors0, descriptors1, 8, rng)
    assert weights["matrix"][:8].abs().max() < 0.05
    hashes0, hashes1 = (
        binarize_descriptors(descriptors[:300], **weights) for descriptors in (descriptors0, descriptors1)
    )
    distances = compute_distances(hashes0, hashes1)
    assert distances.diagonal().mean() < 0.3 and distances.mean() == pytest.approx(4, abs=0.2)


def test_compute_tilde_response_with_impulse_filters_returns_signed_sum_of_maxima():
    filters = torch.zeros(16, 4, 13, 13)
    filters[:4, 0, 6, 6] = torch.tensor([1, -1, 3, 0.5])  # On the intensity minus 0.5
    filters[4:8, 3, 6, 6] = 1  # On ten times the gradient magnitude
    image = make_ramp(20, 30) + 0.4
    centered = image[0, :, 7:-7, 7:-7] - 0.5
    torch.testing.assert_close(compute_tilde_response(image, filters), torch.maximum(3 * centered, -centered) - 0.1)


def test_detect_tilde_with_day_and_night_is_more_repeatable_than_dog():
    day, night = (dotmo.tone_map(SAMPLES / "street_1_0" / name, "exposure") for name in ("0_day.exr", "1_night.exr"))

    def count_repeated_points(detector):
        extractor = load_extractor(f"{detector}+sift")
        points0, points1 = (extractor.extract(image, max_keypoints=300).points for image in (day, night))
        return len(np.unique(points0[(compute_distances(points0, points1) < 2).any(1)], axis=0))

    assert count_repeated_points("tilde") > 1.2 * count_repeated_points("dog")


@pytest.mark.slow
def test_fit_features_with_one_scene_is_deterministic_and_responds_to_blobs():
    for name in "ab":
        fit_features([SAMPLES / "street_1_0"], Path(name), step_count=40)
    models = {name: [read_model(Path(run, f"{name}.safetensors")) for run in "ab"] for name in ("tilde", "ldahash")}
    for model0, model1 in models.values():
        assert model0.trained_on == "street_1_0"
        torch.testing.assert_close(model0.weights, model1.weights)
    y, x = torch.meshgrid(*2 * [torch.arange(-7, 8)], indexing="ij")
    images = 0.3 + torch.tensor([0.3, 0])[:, None, None, None] * torch.exp(-(x**2 + y**2) / 6)
    blob, flat = compute_tilde_response(images, **models["tilde"][0].weights).flatten()
    assert blob > 0 > flat


def test_fit_features_with_blank_scene_raises_input_error(save):
    for name in "12":
        save(f"scene/{name}.pfm", np.ones((64, 64), np.float32))
    np.savetxt("scene/H_1_2", np.eye(3))
    with pytest.raises(dotmo.InputError, match="leave this scene out"):
        fit_features([Path("scene")], Path("out"), step_count=1)
