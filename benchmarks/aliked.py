"""ALIKED's correct matches on untouched colour files and after operators. Needs the `colmap` extra for its RANSAC.

ROOT is laid out as for `protocol=field`. With --aligned it holds scenes from fixed cameras, which count as webcams.
"""

import argparse
from collections import defaultdict
from itertools import combinations
from pathlib import Path

import numpy as np

import dotmo
from dotmo.config import read_group
from dotmo.evaluation.field.frame_warp import FrameWarp
from dotmo.evaluation.field.matching import MIN_MATCH_DISPLACEMENT
from dotmo.evaluation.field.protocol import MAX_EPIPOLAR_ERROR, MAX_WEBCAM_ERROR, MIN_RANSAC_MATCHES
from dotmo.evaluation.field.sets import SURVEY, WEBCAM, find_sets
from dotmo.evaluation.metrics import geometric_mean
from dotmo.evaluation.protocol import encode_srgb_255
from dotmo.features.extractor import load_extractor
from dotmo.geometry.homography import project
from dotmo.io.read import read_image
from dotmo.sfm.process import call_worker

KEYPOINTS, RATIO = (read_group("consumer", "aliked")[name] for name in ("keypoints", "ratio"))
THRESHOLDS = (0.2, 0.0)


def correct(extractor, views, threshold, is_aligned):
    first, second = (features[features.responses >= threshold] for features, _ in views)
    found = extractor.match(first, second)
    pairs = found.pairs[found.mutual & (found.ratios < RATIO)]
    starts, ends = first.points[pairs[:, 0]], second.points[pairs[:, 1]]
    moved = np.linalg.norm(starts - ends, axis=1) > MIN_MATCH_DISPLACEMENT
    starts, ends = starts[moved], ends[moved]
    if is_aligned:
        return (
            np.linalg.norm(project(views[0][1], starts) - project(views[1][1], ends), axis=1) < MAX_WEBCAM_ERROR
        ).sum()
    if len(starts) < MIN_RANSAC_MATCHES:
        return 0
    return call_worker(
        "dotmo.sfm.colmap.two_view.find_epipolar_inliers",
        starts,
        ends,
        MAX_EPIPOLAR_ERROR,
        about="RANSAC",
        remedy="run it again",
    ).sum()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("operators", nargs="*", default=["untouched", "aliked"])
    parser.add_argument("--aligned", action="store_true")
    parser.add_argument("--weights", help="ALIKED's, instead of the download")
    args = parser.parse_args()
    extractor = load_extractor("aliked", {"ALIKED": args.weights})
    sets, rng = [each for each in find_sets(args.root, 0) if each.kind != SURVEY], np.random.default_rng(0)
    for photos in sets if args.aligned else ():
        photos.kind, photos.frame_warps = WEBCAM, [FrameWarp.sample(index, rng) for index in range(len(photos.paths))]
    for name in args.operators:
        means = defaultdict(list)
        for photos in sets:
            views = []
            for index, path in enumerate(photos.paths):
                linear = read_image(path).pixels
                linear, to_file = photos.frame_warps[index].apply(linear) if photos.frame_warps else (linear, None)
                image = (
                    np.uint8(encode_srgb_255(linear).round()) if name == "untouched" else dotmo.tone_map(linear, name)
                )
                views.append((extractor.extract(image, max_keypoints=KEYPOINTS), to_file))
            for threshold in THRESHOLDS:
                counts = [correct(extractor, pair, threshold, photos.kind == WEBCAM) for pair in combinations(views, 2)]
                means[threshold, photos.kind].append(geometric_mean(1 + np.array(counts)))
        for (threshold, kind), values in sorted(means.items()):
            print(f"{name:<16}threshold {threshold}  {kind:<10}{geometric_mean(np.array(values)):7.1f}", flush=True)


if __name__ == "__main__":
    main()
