import cv2
import numpy as np
import pytest
import torch

import dotmo
from dotmo.config import read_group
from dotmo.features.networks import load_network
from dotmo.geometry.correspondence_field import CorrespondenceField, sample_ground_truth
from dotmo.geometry.ground_truth import Homography
from dotmo.operators.base import to_bytes
from dotmo.training.points.aliked import Aliked
from dotmo.training.points.orb import compute_fast_scores


@pytest.fixture(scope="module")
def gray_image(street):
    return dotmo.tone_map(street, "exposure")[40:296, 100:324].copy()


def test_aliked_same_weights_equals_kornia(gray_image, aliked_weights):
    network = load_network("ALIKED", aliked_weights, torch.device("cpu"), max_num_keypoints=200, detection_threshold=0)
    images = torch.from_numpy(gray_image)[None, None] / 255
    with torch.no_grad():
        detection = Aliked(aliked_weights)(images)
        expected = network(images)[0]
        scores = network.extract_dense_map(images.expand(-1, 3, -1, -1))[1][:, 0]
        cosines = (detection.describe(expected.keypoints[None])[0] * expected.descriptors).sum(1)
    torch.testing.assert_close((2 * detection.log_strengths).exp(), scores, atol=1e-4, rtol=0)
    assert cosines.median() > 0.99


def test_compute_fast_scores_corners_equal_opencv(gray_image):
    keypoints = cv2.FastFeatureDetector_create(20).detect(gray_image)
    x, y = np.array([keypoint.pt for keypoint in keypoints], int).T
    scores = compute_fast_scores(torch.from_numpy(gray_image)[None, None].float())[0]
    assert len(keypoints) > 100 and (scores[y, x] - 1).tolist() == [keypoint.response for keypoint in keypoints]


@pytest.mark.slow
def test_count_matches_orb_correlates_with_opencv(make_sampler, make_objective, transfer_to_far_view):
    sampler = make_sampler(256, 1, megapixels=[0.06, 0.06], wide_share=0, same_light_share=0.5)
    soft_counts = []
    real_counts = []
    loss = make_objective("orb_matches", "corners").terms["orb_matches"].loss
    for name in ("log", "bandpass"):
        for batch in map(sampler.__getitem__, range(6)):
            pairs = make_objective(keypoints=800).observe(dotmo.load(name), batch)
            soft_counts.append(loss.count_matches(pairs).item())
            (near, descriptors), (far, queries) = (
                cv2.ORB_create().detectAndCompute(to_bytes(output)[0, 0].numpy(), 255 * np.uint8(crops.valid[0]))
                for output, crops in zip(pairs.outputs, pairs.crops)
            )
            neighbors = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(queries, descriptors, 2)
            matched_points = np.array(
                [(*near[m.trainIdx].pt, *far[m.queryIdx].pt) for m, n in neighbors if m.distance < 0.8 * n.distance]
            )
            errors = (
                transfer_to_far_view(batch, matched_points.reshape(-1, 4)[:, :2]) - matched_points.reshape(-1, 4)[:, 2:]
            )
            real_counts.append((np.linalg.norm(errors, axis=1) < 3).sum())
    assert np.corrcoef(soft_counts, real_counts)[0, 1] > 0.9 and 0.5 < sum(soft_counts) / sum(real_counts) < 1.5


@pytest.mark.parametrize("name", ["aliked", "corners"])
@pytest.mark.slow
def test_train_point_consumer_writes_model_and_rejects_sift_objective(name, dotmo_cli, aliked_weights):
    overrides = [
        "data.scenes=[room_1_1]",
        "data.validation_frames=2",
        "guidance.tune.steps=2",
        "guidance.tune.crop=128",
    ]
    command = (
        "train",
        f"experiment=for_{name}",
        *overrides,
        f"weights.ALIKED={aliked_weights}",
        "trainer.accelerator=cpu",
    )
    assert dotmo_cli(*command, "output=run")[0] == 0
    assert dotmo.load("run/model.safetensors").settings == read_group("operator", name)
    status, _, errors = dotmo_cli(*command, "objective=soft_matches", "output=other")
    assert status == 1 and len(errors) == 1 and "is for SIFT" in errors[0]


def test_count_matches_duplicated_scale_fails_the_ratio_test(make_sampler, make_objective):
    batch = make_sampler(128, 1, megapixels=[0.02, 0.02])[0]
    identity = CorrespondenceField(sample_ground_truth(Homography(np.eye(3)), batch.near.size)[0].values[None])
    batch = batch._replace(far=batch.near, near_to_far=identity, far_to_near=identity)
    loss = make_objective("orb_matches", "corners").terms["orb_matches"].loss
    counts = []
    for copy_count in (1, 2):
        loss.scales = [1.0] * copy_count
        loss.keypoints = 100 * copy_count
        counts.append(
            loss.count_matches(make_objective(keypoints=200 * copy_count).observe(dotmo.load("bandpass"), batch)).item()
        )
    # Without the ratio test, twice the keypoints with two positives each would count four times.
    assert counts[0] > 10 and counts[1] < 2 * counts[0]


def test_count_matches_swapped_views_gives_the_same_count(make_sampler, make_objective):
    batch = make_sampler(160, 1, megapixels=[0.03, 0.03], wide_share=0, same_light_share=1.0)[1]
    swapped = batch._replace(
        far=batch.near, near=batch.far, near_to_far=batch.far_to_near, far_to_near=batch.near_to_far
    )
    loss = make_objective("orb_matches", "corners").terms["orb_matches"].loss
    count, swapped_count = (
        loss.count_matches(make_objective(keypoints=400).observe(dotmo.load("bandpass"), pair)).item()
        for pair in (batch, swapped)
    )
    no_backward_truth = batch._replace(far_to_near=CorrespondenceField(0 * batch.far_to_near.values))
    forward_count = loss.count_matches(
        make_objective(keypoints=400).observe(dotmo.load("bandpass"), no_backward_truth)
    ).item()
    assert count > 20 and swapped_count == pytest.approx(count, rel=1e-4)
    assert 0.3 * count < forward_count < 0.7 * count
