import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dotmo.data.warps import Motion
from dotmo.geometry.correspondence_field import CorrespondenceField, sample_ground_truth
from dotmo.geometry.fundamental import compute_sampson_errors, estimate_fundamental_matrix
from dotmo.geometry.ground_truth import Homography, WarpedGroundTruth

SIZE = (120, 90)
seeds = st.integers(0, 2**32 - 1)


def sample_homography(rng):
    return Motion(degrees=170, log_scale=0.5, tilt=0.08).draw(SIZE, rng)


@given(seeds)
def test_warped_ground_truth_any_homographies_equals_opencv_and_its_differences(seed):
    rng = np.random.default_rng(seed)
    source, warp0, warp1 = (sample_homography(rng) for _ in range(3))
    points = rng.uniform(0, 90, (20, 2))

    def transform(offset):
        return cv2.perspectiveTransform((points + offset)[None], warp1 @ source @ np.linalg.inv(warp0))[0]

    result = WarpedGroundTruth(Homography(source), warp0, warp1).transfer_points(points)
    differences = np.stack([(transform(step) - transform(-step)) / 2e-3 for step in 1e-3 * np.eye(2)], 2)
    np.testing.assert_allclose(result.positions, transform(0), atol=1e-6)
    np.testing.assert_allclose(result.jacobians, differences, atol=1e-5)
    assert result.is_valid.all() and not result.epipolar_directions.any()


@given(seeds)
def test_sample_ground_truth_homography_is_reproduced_within_hundredths_of_a_pixel(seed):
    rng = np.random.default_rng(seed)
    homography = sample_homography(rng)
    points = rng.uniform(0, 89, (1, 50, 2))
    field, _ = sample_ground_truth(Homography(homography), SIZE)
    result = CorrespondenceField(field.values[None]).transfer_points(torch.from_numpy(points), SIZE)
    np.testing.assert_allclose(result.positions, cv2.perspectiveTransform(points, homography), atol=0.06)


@pytest.mark.parametrize(("degrees", "scale"), [(30, 0.5), (-120, 2.0)])
def test_sample_ground_truth_similarity_gives_its_rotation_and_scale(degrees, scale):
    # OpenCV's positive angles are counterclockwise on the screen, where y points down.
    similarity = np.vstack([cv2.getRotationMatrix2D((0, 0), -degrees, scale), [0, 0, 1]])
    field, rotation = sample_ground_truth(Homography(similarity), SIZE)
    assert np.degrees(rotation) == pytest.approx(degrees)
    np.testing.assert_allclose(field.values[3], scale, rtol=1e-6)


def test_compute_sampson_errors_random_matches_equals_opencv():
    rng = np.random.default_rng(0)
    fundamental = rng.normal(size=(3, 3))
    points0, points1 = rng.uniform(0, 100, (2, 10, 2))
    squared = [cv2.sampsonDistance(np.r_[a, 1], np.r_[b, 1], fundamental) for a, b in zip(points0, points1)]
    np.testing.assert_allclose(compute_sampson_errors(fundamental, points0, points1), np.sqrt(squared))


def test_estimate_fundamental_matrix_too_few_matches_has_no_inliers():
    points0, points1 = np.random.default_rng(0).uniform(0, 100, (2, 9, 2))
    assert not (compute_sampson_errors(estimate_fundamental_matrix(points0, points1, 2), points0, points1) < 2).any()
