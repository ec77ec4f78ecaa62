"""Adapters that give OpenCV's detectors and descriptors a common interface."""

import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import cv2
import numpy as np

from dotmo.errors import InputError

Keypoints = Sequence[cv2.KeyPoint]


@cache
def _create_algorithm(thread_id: int, algorithm: str, **parameters: Any) -> Any:
    for module in (cv2, getattr(cv2, "xfeatures2d", None)):
        if hasattr(module, f"{algorithm}_create"):
            return getattr(module, f"{algorithm}_create")(**parameters)
    raise InputError(f"this OpenCV has no {algorithm}; install opencv-contrib-python-headless in its place")


def get_algorithm(algorithm: str, **parameters: Any) -> Any:
    """Return `cv2.<algorithm>_create(**parameters)`, cached per thread: some are slow to build, and some stateful."""
    return _create_algorithm(threading.get_ident(), algorithm, **parameters)


class OpenCvDetector:
    """An OpenCV detector whose keypoint sizes are converted to DoG's convention of twice sigma.

    Args:
        algorithm: OpenCV's class name, such as `SIFT`.
        size_per_sigma: The algorithm's own keypoint size in units of sigma.
        **parameters: Arguments of its `create` function.
    """

    def __init__(self, algorithm: str, size_per_sigma: float = 2.0, **parameters: Any) -> None:
        self.algorithm = algorithm
        self.size_per_sigma = size_per_sigma
        self.parameters = parameters

    def __call__(self, image: np.ndarray) -> Keypoints:
        """Return the keypoints of a uint8 (H, W) image, with non-negative responses."""
        keypoints = get_algorithm(self.algorithm, **self.parameters).detect(image)
        for keypoint in keypoints:
            keypoint.size *= 2 / self.size_per_sigma
            keypoint.response = abs(keypoint.response)
            if self.algorithm in ("HarrisLaplaceFeatureDetector", "KAZE"):  # They report 0 for "no orientation".
                keypoint.angle = -1
        return keypoints


class OpenCvDescriptor:
    """An OpenCV descriptor that accepts any detector's keypoints. It takes the arguments of `OpenCvDetector`."""

    def __init__(self, algorithm: str, size_per_sigma: float = 2.0, **parameters: Any) -> None:
        self.algorithm = algorithm
        self.size_per_sigma = size_per_sigma
        self.parameters = parameters

    def _encode_octave(self, keypoint: cv2.KeyPoint) -> int:
        """Return the `octave` field for the keypoint's size. Each algorithm encodes its pyramid level differently."""
        if self.algorithm == "SIFT":
            octave, layer = divmod(max(round(3 * np.log2(keypoint.size / 3.2)), -2) - 1, 3)
            return octave & 255 | (layer + 1) << 8
        if self.algorithm == "ORB":
            return int(np.clip(round(np.log(keypoint.size * self.size_per_sigma / 62) / np.log(1.2)), 0, 7))
        return 0

    def __call__(self, image: np.ndarray, keypoints: Keypoints, detector: str) -> tuple[Keypoints, np.ndarray | None]:
        """Describe keypoints.

        Args:
            image: uint8 (H, W) image.
            keypoints: Keypoints whose size is twice sigma. They are not modified.
            detector: The OpenCV algorithm that detected them, or "" for another detector.

        Returns:
            The N keypoints that OpenCV did not drop, and their (N, D) descriptors, or None if N is 0.
        """
        is_native = detector == self.algorithm
        if self.algorithm in ("KAZE", "AKAZE") and not is_native:
            raise InputError(
                f"the {self.algorithm} descriptor needs the {self.algorithm} detector's scale space; use that detector"
            )
        converted_keypoints = [
            cv2.KeyPoint(
                *keypoint.pt,
                keypoint.size * self.size_per_sigma / 2,
                keypoint.angle,
                keypoint.response,
                keypoint.octave if is_native else self._encode_octave(keypoint),
                keypoint.class_id,
            )
            for keypoint in keypoints
        ]
        algorithm = get_algorithm(self.algorithm, **self.parameters)
        described_keypoints, descriptors = algorithm.compute(image, converted_keypoints)
        for keypoint in described_keypoints:
            keypoint.size *= 2 / self.size_per_sigma
        return described_keypoints, descriptors
