import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from dotmo.data.warps import View
from dotmo.evaluation import metrics
from dotmo.evaluation.correspondence import Criterion, Regions, compute_overlap
from dotmo.evaluation.pair import PairScorer
from dotmo.evaluation.patch_tasks import compute_task_scores
from dotmo.evaluation.reconstruction import compute_pose_errors, look_at
from dotmo.evaluation.results import ResultRow, summarize_rows
from dotmo.evaluation.wide_baseline import estimate_random_inlier_count
from dotmo.features.extractor import load_extractor
from dotmo.features.keypoints import Features

RECTIFIED_FUNDAMENTAL = np.array([[0, 0, 0], [0, 0, -1], [0, 1, 0.0]])  # Epipolar lines are image rows.


def make_ellipse(x, radius_x, radius_y):
    return Regions(np.array([[x, 0.0]]), np.diag([radius_x, radius_y])[None].astype(float))


def test_compute_overlap_with_known_ellipses_matches_closed_form():
    assert compute_overlap(make_ellipse(0, 4, 4), make_ellipse(0, 5, 5)) == pytest.approx(16 / 25)
    lens_area = 2 * 900 * np.arccos(10 / 60) - 5 * np.sqrt(3600 - 100)  # Circles of radius 30, 10 apart.
    assert compute_overlap(make_ellipse(0, 2, 2), make_ellipse(10, 2, 2)) == pytest.approx(
        lens_area / (1800 * np.pi - lens_area), abs=2e-3
    )
    cross_area = 4 * 3 * 2 * np.arctan(2 / 3)
    assert compute_overlap(make_ellipse(0, 3, 2), make_ellipse(0, 2, 3)) == pytest.approx(
        cross_area / (12 * np.pi - cross_area), abs=5e-3
    )
    assert compute_overlap(make_ellipse(0, 2, 2), make_ellipse(70, 2, 2)) == 0


@given(st.lists(st.booleans(), min_size=1).filter(any))
def test_compute_average_precision_with_random_labels_matches_scikit_learn(is_correct):
    expected = average_precision_score(is_correct, -np.arange(len(is_correct)))
    assert metrics.compute_average_precision(np.array(is_correct), sum(is_correct)) == pytest.approx(expected)


def test_pair_scorer_with_four_keypoints_returns_expected_metrics():
    """Of four keypoints, three repeat. In order of confidence, the matches alternate correct and incorrect."""

    def make_features(points, descriptors, responses):
        return Features(np.array(points, float), np.full(4, 4.0), np.array(responses), np.float32(descriptors)[:, None])

    features0 = make_features([(10, 10), (30, 10), (50, 10), (70, 10)], [0, 101, 202, 340], [1, 1, 1, 1])
    features1 = make_features([(10, 10), (90, 90), (52, 10), (70, 10)], [0, 100, 200, 600], [1, 1, 1, 0.001])
    view = View(np.ones((100, 100)), np.eye(3), np.ones((100, 100)))
    scorer = PairScorer(Criterion(), strongest=5)
    scores, precision = scorer(load_extractor("sift"), (features0, features1), (view, view))
    assert scores == pytest.approx(
        {
            "score": 40,
            "matching_score": 50,
            "mAP": 100 * (1 + 2 / 3) / 3,
            "repeatability": 75,
            "mean_repeatability": 75,
            "MMA@1": 100 / 3,
            "MMA@3": 200 / 3,
            "H_AUC@3": 0,
            "H_AUC@10": 0,
            "stock": 2,
            "sharp": 1,
            "inliers": 50,
            "solved": 0,
        }
    )
    assert precision[[0, 15, 16, 32, 33]] == pytest.approx([1, 1, 2 / 3, 2 / 3, 0])


def test_suppress_duplicate_matches_with_repeated_location_keeps_first_correct_match():
    keep = metrics.suppress_duplicate_matches(
        np.array([True, False, True, True]), np.array([1, 1, 1, 2]), np.array([5, 6, 5, 7])
    )
    assert keep.tolist() == [True, True, False, True]


def test_compute_recall_auc_with_one_pixel_corner_error_matches_closed_form():
    points = np.random.default_rng(0).uniform(0, 100, (20, 2))
    error = metrics.compute_corner_error(points, points + np.array([0.6, 0.8]), np.eye(3), (100, 100))
    assert metrics.compute_recall_auc(error, 4) == pytest.approx(0.75, abs=1e-3)


def test_epipolar_metrics_with_rectified_pair_match_closed_form():
    assert metrics.compute_epipolar_errors(
        RECTIFIED_FUNDAMENTAL, np.array([[5, 10.0]]), np.array([[90, 12.5]])
    ) == pytest.approx(2.5)
    points_on_four_rows = np.column_stack([np.arange(200), np.arange(200) % 4 * 50])
    assert estimate_random_inlier_count(
        RECTIFIED_FUNDAMENTAL, points_on_four_rows, points_on_four_rows, 3
    ) == pytest.approx(50, abs=3)


def test_compute_task_scores_with_two_patches_returns_expected_scores():
    scores = compute_task_scores(np.array([[[1.0, 3.0], [3.0, 4.0]]]), np.random.default_rng(0))
    assert scores == pytest.approx({"verification": 100 * (1 + 2 / 12) / 2, "matching": 50, "retrieval": 75})


def test_pose_errors_with_scaled_or_rotated_poses_measures_only_rotation():
    ground_truth = {name: look_at(np.array([x, 0, 5.0]), np.array([x, 0, 0.0])) for name, x in (("a", 0), ("b", 1))}
    scaled = {name: pose * [1, 1, 1, 7] for name, pose in ground_truth.items()}
    assert compute_pose_errors(scaled, ground_truth) == pytest.approx(0, abs=1e-5)
    rotated = {**ground_truth, "b": look_at(np.array([1, 0, 5.0]), np.array([1 + 5 * np.tan(np.radians(2)), 0, 0]))}
    assert compute_pose_errors(rotated, ground_truth) == pytest.approx(2)


def test_summarize_rows_with_constant_gain_pairs_differences_by_scene():
    rows = [
        ResultRow(str(scene), name, "sift", {"m": 10.0 * scene + gain})
        for scene in range(9)
        for name, gain in (("a", 0), ("b", 2))
    ]
    assert summarize_rows(rows, "m", "a")[1].gain == pytest.approx((2, 2, 2))
    assert metrics.compute_bootstrap_interval(np.tile([-1.0, 1.0], 200)) == pytest.approx((-0.098, 0.098), abs=0.006)
