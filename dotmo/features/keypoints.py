"""Keypoint and feature types that all detectors and descriptors share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Self

import cv2
import numpy as np


@dataclass
class Features:
    """The keypoints and descriptors of one image, in descending order of response."""

    points: np.ndarray  # (N, 2) x and y, in pixels
    sizes: np.ndarray  # (N,) diameters as OpenCV reports them: twice sigma for DoG
    responses: np.ndarray  # (N,)
    descriptors: np.ndarray  # (N, D) float32, or uint8 with 8 packed bits per element
    image_size: np.ndarray = field(default_factory=lambda: np.zeros(2, int))  # Width and height

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: slice | np.ndarray) -> Self:
        return type(self)(
            self.points[index], self.sizes[index], self.responses[index], self.descriptors[index], self.image_size
        )


@dataclass
class Keypoint:
    """The fields of `cv2.KeyPoint`, which crashes when subclassed, and an affine shape."""

    pt: tuple[float, float]
    size: float
    response: float
    angle: float = -1  # In degrees, clockwise. -1 means no orientation.
    octave: int = 0
    class_id: int = -1
    shape: np.ndarray = field(default_factory=lambda: np.eye(2))  # (2, 2), with determinant 1


def to_features(keypoints: Sequence[cv2.KeyPoint], descriptors: np.ndarray | None) -> Features:
    """Convert N keypoints and their (N, D) descriptors, which OpenCV gives as None if N is 0, and sort by response."""
    values = np.array([(*keypoint.pt, keypoint.size, keypoint.response) for keypoint in keypoints]).reshape(-1, 4)
    descriptors = np.zeros((0, 1), np.float32) if descriptors is None else descriptors
    features = Features(values[:, :2], values[:, 2], values[:, 3], descriptors)
    return features[np.argsort(-features.responses, kind="stable")]


def replace_shapes(keypoints: Sequence[cv2.KeyPoint], shapes: np.ndarray) -> list[Keypoint]:
    """Return copies with the (N, 2, 2) `shapes`. Orientations are reset, since they depend on the shape."""
    return [
        Keypoint(keypoint.pt, keypoint.size, keypoint.response, -1, keypoint.octave, keypoint.class_id, shape)
        for keypoint, shape in zip(keypoints, shapes)
    ]


def merge_detections(
    stock_keypoints: Sequence[cv2.KeyPoint], relaxed_keypoints: Sequence[cv2.KeyPoint]
) -> list[cv2.KeyPoint]:
    """Merge two runs of a detector. The responses are replaced in place by ranks.

    Args:
        stock_keypoints: Detections at the default settings. Their responses end up in (1, 2).
        relaxed_keypoints: Detections at relaxed settings. Their responses end up in (0, 1).

    Returns:
        The stock keypoints, and the relaxed ones that are not within 2 pixels of a stock keypoint of equal size.
    """
    offsets = list(product(range(-2, 3), repeat=2))
    occupied = {
        (round(keypoint.pt[0]) + dx, round(keypoint.pt[1]) + dy, keypoint.size)
        for keypoint in stock_keypoints
        for dx, dy in offsets
    }
    additional_keypoints = [
        keypoint
        for keypoint in relaxed_keypoints
        if (round(keypoint.pt[0]), round(keypoint.pt[1]), keypoint.size) not in occupied
    ]
    for keypoints, base_response in ((stock_keypoints, 1), (additional_keypoints, 0)):
        for rank, keypoint in enumerate(sorted(keypoints, key=lambda keypoint: keypoint.response), 1):
            keypoint.response = base_response + rank / (len(keypoints) + 1)
    return [*stock_keypoints, *additional_keypoints]


def to_affine_frames(keypoints: Sequence[cv2.KeyPoint]) -> np.ndarray:
    """Return float32 (N, 2, 3) affine maps from patch coordinates, in units of sigma, to image pixels."""
    frames = np.zeros((len(keypoints), 2, 3), np.float32)
    for frame, keypoint in zip(frames, keypoints):
        angle = np.radians(max(keypoint.angle, 0))
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        frame[:, :2] = keypoint.size / 2 * (keypoint.shape @ rotation if isinstance(keypoint, Keypoint) else rotation)
        frame[:, 2] = keypoint.pt
    return frames
