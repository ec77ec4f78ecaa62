"""Optical-flow tracks on a pan across a night street, while a floodlit wall enters the view."""

from itertools import pairwise

import cv2
import numpy as np
import torch

import dotmo
from dotmo.data.noise import add_sensor_noise
from dotmo.data.scenes import SAMPLES, read_relative
from dotmo.operators.base import to_bytes

WIDTH, STEP, FRAMES = 260, 10, 14


def surviving_share(mapper, scene: np.ndarray) -> tuple[float, float]:
    """Tracks within 1 px of the truth at the end, and how far a patch away from the light drifts."""
    rng, images = np.random.default_rng(0), []
    for index in range(FRAMES):
        frame = add_sensor_noise(scene[:, index * STEP : index * STEP + WIDTH], 0.02, rng).astype(np.float32)
        images.append(to_bytes(mapper(torch.from_numpy(frame)[None, None]))[0, 0].numpy())
    travel, mask = STEP * (FRAMES - 1), np.zeros_like(images[0])
    mask[15:-15, travel + 15 : WIDTH - 30] = 1
    start = points = cv2.goodFeaturesToTrack(images[0], 200, 0.01, 5, mask=mask)
    for before, after in pairwise(images):
        points = cv2.calcOpticalFlowPyrLK(before, after, points, None)[0]
    alive = np.linalg.norm(points - start + [travel, 0], axis=2) < 1
    fixed = [image[:, travel + 30 - index * STEP :][:, :40].mean() for index, image in enumerate(images)]
    return 100 * float(alive.mean()), float(np.ptp(fixed))


def main() -> None:
    scenes = [read_relative(path)[0] for path in sorted(SAMPLES.glob("*/*night.exr"))]
    for scene in scenes:
        scene[:, WIDTH + 10 :] *= 2000
    print(f"{'':<24}{'tracks alive':>13}{'drift in grey levels':>22}")
    for name in ("exposure", "pyramid", "cnn", "corners"):
        operator = dotmo.load(name)
        for label, adaptation in (("per frame", 1), ("smoothed", 0.02), ("fixed", 0))[: 1 if name == "exposure" else 3]:
            alive, drift = np.mean([surviving_share(dotmo.Stream(operator, adaptation), scene) for scene in scenes], 0)
            print(f"{name + ', ' + label:<24}{alive:12.0f}%{drift:22.1f}")


if __name__ == "__main__":
    main()
