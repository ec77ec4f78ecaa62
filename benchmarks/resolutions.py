"""Matches in large files that the matcher then shrinks. The scenes are tiled into one, to get real detail."""

import argparse
import math
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np

import dotmo
from dotmo.data.noise import add_sensor_noise
from dotmo.data.scenes import Scene, list_scene_directories, load_scene
from dotmo.data.warps import Motion, warp
from dotmo.evaluation.lighting import downsample_view
from dotmo.evaluation.pair import PairScorer
from dotmo.features.extractor import load_extractor

FRAMES = 3
# The file's width, and the widths that matchers see: all of it, COLMAP's 3200, hloc's 1600 and 1024.
SIZES = {1800: (1800, 1024), 3200: (3200, 1600), 6000: (3200, 1600, 1024)}


def mosaic(scenes: list[Scene], frame: int) -> np.ndarray:
    """Rows of tiles, tallest first, about 3:2."""
    tiles = sorted((scene.frames[frame % len(scene.frames)] for scene in scenes), key=lambda tile: -len(tile))
    width = max(round(math.sqrt(1.8 * sum(tile.size for tile in tiles))), *(tile.shape[1] for tile in tiles))
    rows, left = [], width
    for tile in tiles:
        if left + tile.shape[1] > width:
            rows.append(np.ones((len(tile), width), np.float32))
            left = 0
        rows[-1][: len(tile), left : left + tile.shape[1]] = tile
        left += tile.shape[1]
    return np.vstack(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("roots", type=Path, nargs="+")
    parser.add_argument(
        "--operators", nargs="+", default=["exposure", "bandpass", "cnn", "pyramid"], help="NAME[,KEY=VALUE...]"
    )
    args = parser.parse_args()
    rng, extractor, scorer = np.random.default_rng(0), load_extractor("sift"), PairScorer()
    scenes = [load_scene(folder, 1024, FRAMES, rng) for root in args.roots for folder in list_scene_directories(root)]
    frames = [mosaic(scenes, index) for index in range(FRAMES)]
    print(f"A mosaic of {frames[0].shape[::-1]}. Cells are score / stock, with 8192 keypoints for stock.")
    for width, seen_widths in SIZES.items():
        size = (width, round(width * len(frames[0]) / frames[0].shape[1]))
        method = cv2.INTER_AREA if width < frames[0].shape[1] else cv2.INTER_CUBIC
        views = [
            warp(cv2.resize(each, size, interpolation=method).clip(0), Motion().draw(size, rng)) for each in frames
        ]
        files = [add_sensor_noise(view.luma, 0.01, rng) for view in views]
        for choice in args.operators:
            name, *overrides = choice.split(",")
            images, cells = [dotmo.tone_map(file, dotmo.load(name, overrides)) for file in files], []
            for seen in seen_widths:
                shrunk = [downsample_view(image, view, width / seen) for image, view in zip(images, views)]
                found = [(extractor.extract(image, view.valid, 8192), view) for image, view in shrunk]
                pairs = [
                    scorer.count_matches(extractor, *scorer.project_features(*zip(*two)))[0]
                    for two in combinations(found, 2)
                ]
                score, stock = (np.mean([pair[column] for pair in pairs]) for column in ("score", "stock"))
                cells.append(f"at {seen}: {score:4.1f} / {stock:4.0f}")
            print(f"{size[0]}×{size[1]}  {choice:<32}", *cells, sep="  ", flush=True)


if __name__ == "__main__":
    main()
