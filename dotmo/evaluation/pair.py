"""The metrics of one pair of views that are related by a known homography."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from dotmo.data.warps import View, is_visible
from dotmo.evaluation import metrics
from dotmo.evaluation.correspondence import Criterion, Regions
from dotmo.features.extractor import Extractor
from dotmo.features.keypoints import Features
from dotmo.features.matching import STOCK_RATIO, Matches
from dotmo.geometry.homography import project

MIN_SOLVED_MATCHES = 15  # A pair with this many correct matches counts as solved.
REPEATABILITY_KEYPOINT_COUNTS = (100, 200, 500, 1000)


@dataclass
class LabeledMatches:
    """Ranked matches with their ground-truth labels. Duplicates of a correct match are removed."""

    matches: Matches
    hits: np.ndarray  # bool (N,): True for a correct match
    errors: np.ndarray  # (N,) reprojection errors, in scene pixels


@dataclass
class ViewFeatures:
    """The features of one view, and their regions in scene coordinates."""

    features: Features
    regions: Regions

    @classmethod
    def from_view(cls, features: Features, view: View) -> Self:
        return cls(features, Regions.from_features(features, view))

    def __getitem__(self, index: slice | np.ndarray) -> Self:
        return type(self)(self.features[index], self.regions[index])


@dataclass
class PairScorer:
    """Matches two views and scores the matches against the ground truth.

    Attributes:
        criterion: Decides which matches of the strongest keypoints are correct.
        strongest: Number of keypoints per view for the ranking metrics.
        shared_area_only: Whether to drop keypoints that are not visible in the other view.
    """

    criterion: Criterion = field(default_factory=Criterion)
    strongest: int = 500
    shared_area_only: bool = False

    def project_features(self, features: tuple[Features, Features], views: tuple[View, View]) -> list[ViewFeatures]:
        """Project both views' features into the scene, and apply `shared_area_only`."""
        projected_views = list(map(ViewFeatures.from_view, features, views))
        if not self.shared_area_only:
            return projected_views
        covisible_views = []
        for projected, other_view in zip(projected_views, views[::-1]):
            points = project(np.linalg.inv(other_view.view_to_scene), projected.regions.centers)
            covisible_views.append(projected[is_visible(points, other_view.valid)])
        return covisible_views

    def label_matches(
        self, extractor: Extractor, view0: ViewFeatures, view1: ViewFeatures, criterion: Criterion
    ) -> LabeledMatches:
        """Match two views and label each match as correct or incorrect.

        Args:
            extractor: Provides the matcher.
            view0: The query features.
            view1: The candidate features.
            criterion: Decides which matches are correct.

        Returns:
            The matches before the ratio test, with at most one correct match per location.
        """
        matches = extractor.match(view0.features, view1.features)
        regions0 = view0.regions[matches.pairs[:, 0]]
        regions1 = view1.regions[matches.pairs[:, 1]]
        is_correct = criterion.is_satisfied(regions0, regions1)
        keep = metrics.suppress_duplicate_matches(is_correct, regions0.location_ids, regions1.location_ids)
        errors = np.linalg.norm(regions0.centers - regions1.centers, axis=1)
        kept_matches = Matches(matches.pairs[keep], matches.ratios[keep], matches.mutual[keep])
        return LabeledMatches(kept_matches, is_correct[keep], errors[keep])

    def count_matches(
        self, extractor: Extractor, view0: ViewFeatures, view1: ViewFeatures
    ) -> tuple[dict[str, float], LabeledMatches, LabeledMatches]:
        """Compute the metrics that count correct matches.

        Args:
            extractor: Provides the matcher and the detector's default threshold.
            view0: The query features, strongest first.
            view1: The candidate features, strongest first.

        Returns:
            The metrics `score`, `stock`, `sharp`, `inliers` and `solved`; the matches of the strongest keypoints;
            and the matches of the stock keypoints.
        """
        top = self.label_matches(extractor, view0[: self.strongest], view1[: self.strongest], self.criterion)
        stock0, stock1 = (view[extractor.is_stock(view.features)] for view in (view0, view1))
        stock = self.label_matches(extractor, stock0, stock1, Criterion())
        passes_ratio_test = stock.matches.ratios < STOCK_RATIO
        correct_count = int(stock.hits[passes_ratio_test].sum())
        scores = {
            "score": 100 * top.hits.sum() / self.strongest,
            "stock": correct_count,
            "sharp": (stock.errors[passes_ratio_test] < 1).sum(),
            "inliers": 100 * correct_count / max(passes_ratio_test.sum(), 1),
            "solved": 100.0 * (correct_count >= MIN_SOLVED_MATCHES),
        }
        return scores, top, stock

    def __call__(
        self, extractor: Extractor, features: tuple[Features, Features], views: tuple[View, View]
    ) -> tuple[dict[str, float], np.ndarray]:
        """Compute all metrics of a pair.

        Args:
            extractor: The extractor that produced `features`.
            features: The features of both views, strongest first.
            views: The views, with their homographies to the scene.

        Returns:
            The metrics by column name, and the precision at each of `metrics.RECALLS`.
        """
        view0, view1 = self.project_features(features, views)
        scores, top, _ = self.count_matches(extractor, view0, view1)
        top0, top1 = view0[: self.strongest], view1[: self.strongest]
        correspondences = self.criterion.find_correspondences(top0.regions, top1.regions)
        positive_count = len(np.unique(top0.regions.location_ids[correspondences[:, 0]]))
        scores["matching_score"] = 100 * top.hits.sum() / max(min(len(top0.features), len(top1.features)), 1)
        scores["mAP"] = 100 * metrics.compute_average_precision(top.hits, positive_count)
        scores["repeatability"] = 100 * metrics.compute_repeatability(
            correspondences, top0.regions.location_ids, top1.regions.location_ids
        )
        scores["mean_repeatability"] = self._compute_mean_repeatability(view0.regions, view1.regions)

        mutual_errors = top.errors[top.matches.mutual]
        for threshold in (1, 3):
            scores[f"MMA@{threshold}"] = 100 * metrics.compute_matching_accuracy(mutual_errors, threshold)
        mutual_pairs = top.matches.pairs[top.matches.mutual]
        corner_error = metrics.compute_corner_error(
            view0.features.points[mutual_pairs[:, 0]],
            view1.features.points[mutual_pairs[:, 1]],
            np.linalg.inv(views[1].view_to_scene) @ views[0].view_to_scene,
            views[0].luma.shape,
        )
        for threshold in (3, 10):
            scores[f"H_AUC@{threshold}"] = 100 * metrics.compute_recall_auc(corner_error, threshold)
        return scores, metrics.compute_precision_curve(top.hits, positive_count)

    def _compute_mean_repeatability(self, regions0: Regions, regions1: Regions) -> float:
        percentages = []
        for keypoint_count in REPEATABILITY_KEYPOINT_COUNTS:
            top0, top1 = regions0[:keypoint_count], regions1[:keypoint_count]
            pairs = self.criterion.find_correspondences(top0, top1)
            percentages.append(100 * metrics.compute_repeatability(pairs, top0.location_ids, top1.location_ids))
        return float(np.mean(percentages))
