from functools import cache

import cv2
import numpy as np
import pytest

import dotmo
from dotmo.data.scenes import SAMPLES
from dotmo.features.extractor import load_extractor
from dotmo.geometry.homography import project


@pytest.fixture(scope="session")
def load_day_image():
    """Returns a function from a bundled scene's name to its tone-mapped uint8 (300, 400) day frame."""
    return cache(lambda scene="street_1_0": dotmo.tone_map(SAMPLES / scene / "0_day.exr", "bandpass"))


@pytest.fixture(scope="session")
def label_matches():
    """Returns a function that labels the matches that pass the ratio test: True within 3 px of the ground truth."""

    def compute_labels(extractor, image0, image1, homography):
        features = [extractor.extract(image, max_keypoints=400) for image in (image0, image1)]
        pairs = extractor.match(*features).accepted_pairs
        errors = project(homography, features[0].points[pairs[:, 0]]) - features[1].points[pairs[:, 1]]
        return np.linalg.norm(errors, axis=1) < 3

    return compute_labels


@pytest.fixture(scope="session")
def match_warped_pair(load_day_image, label_matches):
    def match_pair(name, degrees, scale, weights=None):
        extractor = load_extractor(name, weights)
        if extractor.needs_fitting:
            extractor = extractor.fit_projections([load_day_image("room_1_1")])
        homography = np.vstack([cv2.getRotationMatrix2D((200, 150), degrees, scale), [0, 0, 1]])
        warped = cv2.warpPerspective(load_day_image(), homography, (400, 300), borderValue=128)
        return label_matches(extractor, load_day_image(), warped, homography)

    return match_pair
