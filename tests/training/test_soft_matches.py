from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

import dotmo
from dotmo.filters import blur
from dotmo.geometry.correspondence_field import CorrespondenceField, sample_ground_truth
from dotmo.geometry.ground_truth import Homography
from dotmo.geometry.homography import translation
from dotmo.operators.base import to_bytes
from dotmo.training.objectives.mapped import MappedPairs
from dotmo.training.pairs.batch import Crops, PairBatch


@pytest.fixture
def image(street):
    return torch.from_numpy(dotmo.tone_map(street, "bandpass"))[None, None] / 255


@pytest.fixture
def observe(make_objective):
    """Return a factory of the loss and the `MappedPairs` of two given outputs."""

    def observe(first, second, shift=0, consumer="opencv", pixel_count=None, limit_scale=1.0, threshold_scale=1.0):
        objective = make_objective(consumer=consumer, keypoints=5000)
        valid = torch.ones_like(first[0], dtype=bool)
        blank = valid & (torch.arange(400) < 150)
        crops = Crops(None, valid, blank, torch.tensor([[pixel_count or float(first.numel())]]))
        fields = (sample_ground_truth(Homography(translation([dx, 0])), crops.size)[0] for dx in (shift, -shift))
        scalars = torch.tensor([0, limit_scale, threshold_scale]).view(3, 1, 1)
        batch = PairBatch(crops, crops, *(CorrespondenceField(field.values[None]) for field in fields), *scalars)
        pairs = MappedPairs(batch, [first, second], objective.matcher, objective.keypoints)
        return objective.terms["soft_matches"].loss, pairs

    return observe


def count_matches(loss, pairs):
    return loss.count_matches(pairs)[:, 0]


@pytest.mark.slow
def test_count_matches_sampled_pairs_correlates_with_opencv(make_sampler, make_objective, transfer_to_far_view):
    sampler = make_sampler(256, 1, megapixels=[0.06, 0.06])
    objective = make_objective(keypoints=2000)
    soft_counts = []
    real_counts = []
    for name in ("log", "bandpass"):
        for batch in map(sampler.__getitem__, range(6)):
            pairs = objective.observe(dotmo.load(name), batch)
            soft_counts.append(count_matches(objective.terms["soft_matches"].loss, pairs)[1].item())
            (near, descriptors), (far, queries) = (
                cv2.SIFT_create().detectAndCompute(to_bytes(output)[0, 0].numpy(), np.uint8(crops.valid[0]))
                for output, crops in zip(pairs.outputs, pairs.crops)
            )
            passed = [m for m, n in cv2.BFMatcher().knnMatch(queries, descriptors, 2) if m.distance < 0.8 * n.distance]
            matched_points = np.unique([(*near[m.trainIdx].pt, *far[m.queryIdx].pt) for m in passed], axis=0).reshape(
                -1, 4
            )
            errors = transfer_to_far_view(batch, matched_points[:, :2]) - matched_points[:, 2:]
            real_counts.append((np.linalg.norm(errors, axis=1) < 3).sum())
    assert np.corrcoef(soft_counts, real_counts)[0, 1] > 0.95 and 0.7 < sum(soft_counts) / sum(real_counts) < 1.2


def test_count_matches_unrelated_or_empty_view_is_near_zero(image, observe):
    assert count_matches(*observe(image, image))[0] > 200
    assert all(count_matches(*observe(image, other)).max() < 2 for other in (image.flip(2, 3), 0 * image))


def test_count_matches_gain_gradient_equals_finite_difference(image, observe):
    noisy = image + 0.03 * torch.randn(image.shape)
    gain = torch.tensor(0.4, requires_grad=True)

    def count_at_gain(gain):
        return count_matches(*observe(gain * image, gain * noisy))

    score, stock = (torch.autograd.grad(count_at_gain(gain)[k], gain)[0].item() for k in (0, 1))
    assert stock == pytest.approx((count_at_gain(0.42) - count_at_gain(0.38))[1].item() / 0.04, rel=0.1)
    assert abs(score) < 0.02 * stock  # The threshold of `score` scales with the responses.


@pytest.mark.parametrize(("shift", "fraction"), [(0, 1), (2, 0), (0.3, 0.95)])
def test_count_matches_sharp_includes_only_matches_within_one_pixel(shift, fraction, image, observe):
    _, stock, sharp = count_matches(*observe(image, image, shift, pixel_count=1e5))
    assert stock > 300 and (sharp / stock).item() == pytest.approx(fraction, abs=0.1)


@pytest.mark.parametrize(("direction", "is_sharp"), [((1, 0), True), ((0, 1), False)])
def test_count_matches_error_along_epipolar_line_is_discounted(direction, is_sharp, image, observe):
    loss, pairs = observe(image, image, 1.8, pixel_count=1e5)
    pairs.batch.near_to_far.values[0, 4:] = torch.tensor(direction).view(2, 1, 1)
    _, stock, sharp = count_matches(loss, pairs)
    assert sharp / stock > 0.8 if is_sharp else sharp / stock < 0.1


def test_count_matches_keypoints_without_ground_truth_use_up_the_limit_and_match_nothing(image, observe):
    def count_right_half(view):
        loss, pairs = observe(view, view, consumer="colmap", pixel_count=4e6)
        pairs.batch.near_to_far.values[0, 2, :, :25] = 0
        matched_x = pairs.features[0].keypoints.x.gather(1, pairs.matches.first)[pairs.matches.agreement > 0]
        assert matched_x.min() > 190
        return count_matches(loss, pairs)[1]

    half_flat = torch.where(torch.arange(400) < 190, 0.5, image)
    assert 10 < count_right_half(image) < 0.8 * count_right_half(half_flat)


@pytest.mark.parametrize("consumer", ["opencv", "colmap"])
def test_count_matches_extractor_scales_act_as_limit_and_threshold(consumer, image, observe):
    def count_keypoints(view, **settings):
        return observe(view, view, consumer=consumer, **settings)[1].features[0].stock.sum().item()

    limited = count_keypoints(image, pixel_count=1e5, limit_scale=0.05)
    assert limited == pytest.approx(count_keypoints(image, pixel_count=2e6), rel=1e-3)
    assert limited < 0.8 * count_keypoints(image, pixel_count=1e5)
    low_contrast = count_keypoints(image / 4, pixel_count=1e3)
    assert count_keypoints(image, pixel_count=1e3, threshold_scale=4.0) == pytest.approx(low_contrast, rel=0.01)


def test_count_matches_noise_at_colmap_limit_displaces_real_keypoints(image, observe):
    def measure_with_noise(strength, pixel_count):
        views = [image.clone(), image.clone()]
        for view in views:
            view[..., :150] = 0.5 + strength * blur(torch.randn(1, 1, 300, 150), 2.0)
        loss, pairs = observe(*views, consumer="colmap", pixel_count=pixel_count)
        return (
            count_matches(loss, pairs)[1].item(),
            loss.compute_noise_penalty(pairs).item(),
            replace(loss, noise_weight=9)(pairs) - loss(pairs),
        )

    (clean, no_noise, _), (noisy, noise, cost) = (measure_with_noise(strength, 2e6) for strength in (0, 1.5))
    assert noisy < 0.75 * clean and noise > 5 * no_noise and cost > 0
    assert measure_with_noise(1.5, 1e5)[0] > 0.9 * measure_with_noise(0, 1e5)[0]  # A small image stays below the limit.


def test_matches_views_of_different_scale_pair_keypoints_of_that_size_ratio(make_sampler, make_objective):
    settings = {"size_ratios": [2, 2], "wide_share": 1.0, "same_light_share": 1.0, "megapixels": [0.04, 0.04]}
    pairs = make_objective(keypoints=1500).observe(
        dotmo.load("bandpass"), make_sampler(192, 4, noise=0.005, **settings)[0]
    )
    matches = pairs.matches
    is_match = matches.passes(0.8) > 0.5
    near, far = (view.keypoints.levels for view in pairs.features)
    level_differences = (near.gather(1, matches.first) - far.gather(1, matches.second))[is_match]
    assert len(level_differences) > 40 and level_differences.median().item() == pytest.approx(3, abs=0.6)
