"""`protocol=field`: match every pair of an image set, and verify the matches with the best available geometry."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from hashlib import file_digest, sha256
from importlib.metadata import version
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np

from dotmo.errors import InputError, check_integer_range
from dotmo.evaluation.cache import Arrays, hash_source_files, load_or_compute, make_cache_key
from dotmo.evaluation.drawing import draw_matches
from dotmo.evaluation.field.cameras import get_camera_path, read_camera
from dotmo.evaluation.field.extractors import EXTRACTORS, OPENCV, get_colmap_build
from dotmo.evaluation.field.fixed_camera import label_camera_poses
from dotmo.evaluation.field.frame_warp import FrameWarp
from dotmo.evaluation.field.matching import match_sift
from dotmo.evaluation.field.sets import PHOTOS, RANSAC_KINDS, SURVEY, WEBCAM, FieldSet, find_sets, select_sets
from dotmo.evaluation.field.summary import summarize_ratios
from dotmo.evaluation.field.views import ExtractedView, ExtractionSettings, extract_view
from dotmo.evaluation.metrics import compute_sampson_distances, geometric_mean
from dotmo.evaluation.protocol import Method, Protocol, SceneResult, map_in_threads
from dotmo.evaluation.results import ReportContent, ResultRow
from dotmo.geometry.homography import project
from dotmo.sfm.process import call_worker, require_colmap

MAX_EPIPOLAR_ERROR = 2.0
MAX_WEBCAM_ERROR = 3.0
MIN_RANSAC_MATCHES = 8  # Any seven matches fit some fundamental matrix.
MAX_IMAGES_PER_SET = 200
MIN_SURVEY_SIZE = 64


@dataclass
class VerifiedMatches:
    points0: np.ndarray  # (N, 2)
    points1: np.ndarray  # (N, 2)
    is_correct: np.ndarray  # bool (N,)
    errors: np.ndarray  # Sampson distances of the correct matches, in pixels. Empty without ground-truth cameras.


def _print_warning(directory: Path, message: str) -> None:
    print(f"dotmo: {directory}: {message}", file=sys.stderr)


def _match_and_verify(
    image_set: FieldSet, view0: ExtractedView, view1: ExtractedView, is_same_pose: bool
) -> VerifiedMatches:
    points0, points1 = match_sift(view0.features, view1.features)
    is_correct = np.zeros(len(points0), bool)
    errors = np.zeros(0)
    if view0.camera and view1.camera:
        distances = compute_sampson_distances(view0.camera.compute_fundamental_matrix(view1.camera), points0, points1)
        is_correct = distances < MAX_EPIPOLAR_ERROR
        errors = distances[is_correct]
    elif is_same_pose:
        offsets = project(view0.to_source, points0) - project(view1.to_source, points1)
        is_correct = np.linalg.norm(offsets, axis=1) < MAX_WEBCAM_ERROR
    elif len(points0) >= MIN_RANSAC_MATCHES:
        is_correct = call_worker(
            "dotmo.sfm.colmap.two_view.find_epipolar_inliers",
            points0,
            points1,
            MAX_EPIPOLAR_ERROR,
            about=image_set.directory,
            remedy="exclude this set with data.scenes",
        )
    return VerifiedMatches(points0, points1, is_correct, errors)


def _draw_pair(view0: ExtractedView, view1: ExtractedView, matches: VerifiedMatches) -> np.ndarray:
    points0 = matches.points0 * view0.thumbnail_scale
    points1 = matches.points1 * view1.thumbnail_scale
    title = f"{matches.is_correct.sum()} of {len(points0)} verified"
    return draw_matches([view0.thumbnail, view1.thumbnail], points0, points1, matches.is_correct, title)


def _make_set_key(image_set: FieldSet) -> str:
    camera_paths = [get_camera_path(path) for path in image_set.paths if image_set.kind == SURVEY]
    digests = []
    for path in filter(None, (*image_set.paths, *camera_paths, image_set.mask_path)):
        with path.open("rb") as file:
            digests.append((path.name, file_digest(file, sha256).hexdigest()))
    return make_cache_key(image_set.kind, image_set.frame_warps, image_set.pose_labels, digests)


def _detect_fixed_camera(image_set: FieldSet, seed: int) -> FieldSet:
    """Return the set with a random homography per frame if some frames share a pose, and as a webcam if all do."""
    labels = label_camera_poses(image_set.paths)
    pose_count = len(set(labels))
    if pose_count == len(labels):
        return image_set
    if image_set.kind != PHOTOS:
        _print_warning(
            image_set.directory,
            f"some frames share a camera pose, and the kind {image_set.kind} discards matches that do not move; "
            "move the set into a directory named webcam",
        )
        return image_set
    _print_warning(
        image_set.directory,
        "frames share a camera pose, so they are matched under random homographies, as a webcam's are",
    )
    rng = np.random.default_rng(seed)
    frame_warps = [FrameWarp.sample(seed + index, rng) for index in range(len(labels))]
    return replace(image_set, kind=WEBCAM if pose_count == 1 else PHOTOS, frame_warps=frame_warps, pose_labels=labels)


@dataclass
class FieldProtocol(Protocol):
    """`protocol=field`.

    Attributes:
        photographs: Maximum number of images per set.
        workers: Maximum number of concurrent extractions.
        seed: Seed for the homographies of frames that share a camera pose.
        extractor: One of `EXTRACTORS`.
        survey_size: Longest side that surveys are downsampled to, in pixels. None keeps their size.
    """

    photographs: int
    workers: int
    seed: int
    extractor: str
    survey_size: int | None
    _sets: dict[Path, FieldSet] = field(default_factory=dict, init=False)

    columns = ("matches",)
    unused_settings = ("feature_names", "weights", "fit_root", "leave_one_out")

    def __post_init__(self) -> None:
        check_integer_range(2, MAX_IMAGES_PER_SET, **{"protocol.photographs": self.photographs})
        check_integer_range(1, 256, **{"protocol.workers": self.workers})
        if self.extractor not in EXTRACTORS:
            raise InputError(f"protocol.extractor={self.extractor}: choose from {', '.join(EXTRACTORS)}")
        if self.survey_size is not None:
            check_integer_range(MIN_SURVEY_SIZE, 10**5, **{"protocol.survey_size": self.survey_size})

    def find_scenes(self, root: Path | None, names: Sequence[str]) -> list[Path]:
        if root is None:
            raise InputError("protocol=field has no bundled images; give a directory as data.root=DIR")
        image_sets = select_sets(find_sets(root, self.seed), names, root)
        if all(len(image_set.paths) < 2 for image_set in image_sets):
            raise InputError(f"{root}: no set to match; put two or more images of one scene in one directory")
        for image_set in image_sets:
            image_count = len(image_set.paths)
            if image_count < 2:
                _print_warning(image_set.directory, "skipped, because it has only one image")
                continue
            if image_count > self.photographs:
                _print_warning(
                    image_set.directory,
                    f"matching the first {self.photographs} of {image_count} images; "
                    "protocol.photographs sets the limit",
                )
            self._sets[image_set.directory] = image_set.truncate(self.photographs)
        return list(self._sets)

    def validate_scene(self, scene_directory: Path) -> None:
        if self.extractor != OPENCV:
            require_colmap("protocol=field")
        if self._sets[scene_directory].kind in RANSAC_KINDS:
            self._sets[scene_directory] = _detect_fixed_camera(self._sets[scene_directory], self.seed)
        image_set = self._sets[scene_directory]
        if self._needs_colmap(image_set):
            require_colmap(f"{scene_directory}: verifying matches without known geometry")
        centers = {path: read_camera(path).center for path in image_set.paths if image_set.kind == SURVEY}
        for path0, path1 in combinations(centers, 2):
            if np.array_equal(centers[path0], centers[path1]):
                raise InputError(
                    f"{path0} and {path1}: the camera centers are equal, so there is no epipolar geometry; "
                    "remove one of them from the set"
                )

    def run(
        self,
        scene_directory: Path,
        control_directory: Path | None,
        methods: list[Method],
        cache_directory: Path | None,
    ) -> SceneResult:
        image_set = self._sets[scene_directory]
        colmap_build = get_colmap_build() if self._needs_colmap(image_set) else None
        versions = colmap_build, cv2.__version__, *map(version, ("torch", "kornia", "OpenImageIO"))
        # Any source change invalidates a set's result. Its features, which cost most, are cached by their pixels.
        input_key = make_cache_key(
            _make_set_key(image_set), hash_source_files("**/*.py"), versions, self.extractor, self.survey_size
        )
        result = SceneResult()
        for method in methods:
            operator_key = method.operator and (method.operator.fingerprint(), method.device.type)
            measurements = load_or_compute(
                cache_directory,
                make_cache_key(input_key, operator_key),
                partial(self._measure_set, image_set, method, cache_directory),
            )
            errors = measurements["errors"]
            # Without any correct match, the error is the upper bound of a correct match's.
            median_error = float(np.median(errors)) if len(errors) else MAX_EPIPOLAR_ERROR
            scores = {
                "matches": geometric_mean(1 + measurements["match_counts"]),
                "error": median_error if image_set.kind == SURVEY else np.nan,
                "keypoints": 1 + float(measurements["keypoint_counts"].mean()),
                "max_matches": int(measurements["match_counts"].max()),
            }
            result.rows.append(ResultRow(image_set.name, method.name, self.extractor, scores, image_set.kind))
            result.visualizations[f"{image_set.name}: {method.name}"] = measurements["visualization"]
        return result

    def summarize_results(self, rows: Sequence[ResultRow], baseline: str) -> ReportContent:
        return summarize_ratios(rows, baseline)

    def _needs_colmap(self, image_set: FieldSet) -> bool:
        return self.extractor != OPENCV or image_set.kind in RANSAC_KINDS

    def _measure_set(self, image_set: FieldSet, method: Method, cache_directory: Path | None) -> Arrays:
        settings = ExtractionSettings(self.extractor, self.survey_size, cache_directory)
        labels = image_set.pose_labels or range(len(image_set.paths))
        pairs = [(i, j, labels[i] == labels[j]) for i, j in combinations(range(len(image_set.paths)), 2)]
        # A view's key is its image index and whether it is warped. Only pairs that share a pose use warped views.
        view_keys = sorted({(index, is_same_pose) for i, j, is_same_pose in pairs for index in (i, j)})

        def extract_by_key(key: tuple[int, bool]) -> ExtractedView:
            index, is_warped = key
            return extract_view(image_set, index, method, image_set.frame_warps[index] if is_warped else None, settings)

        views = map_in_threads(extract_by_key, view_keys, self.workers)
        for path, view in zip(image_set.paths, views):
            if image_set.kind == WEBCAM and view.source_size != views[0].source_size:
                size, expected_size = ("{}×{}".format(*item.source_size) for item in (view, views[0]))
                raise InputError(
                    f"{path}: has size {size}, expected {expected_size} as in {image_set.paths[0].name}; "
                    "a webcam's frames must have one size"
                )
        views_by_key = dict(zip(view_keys, views))
        view_pairs = [
            (views_by_key[i, is_same_pose], views_by_key[j, is_same_pose], is_same_pose) for i, j, is_same_pose in pairs
        ]
        pair_matches = map_in_threads(lambda pair: _match_and_verify(image_set, *pair), view_pairs, self.workers)
        view0, view1, _ = view_pairs[0]
        return {
            "match_counts": np.array([matches.is_correct.sum() for matches in pair_matches]),
            "errors": np.concatenate([matches.errors for matches in pair_matches]),
            "keypoint_counts": np.array([len(view.features["points"]) for view in views]),
            "visualization": _draw_pair(view0, view1, pair_matches[0]),
        }
