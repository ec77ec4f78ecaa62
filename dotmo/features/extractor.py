"""A named feature: a detector, a descriptor, its post-processing, and a matcher."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
import torch
from hydra.utils import instantiate

from dotmo.config import read_group
from dotmo.data.warps import is_visible
from dotmo.errors import InputError
from dotmo.features.keypoints import Features, merge_detections, to_features
from dotmo.features.ldahash import binarize_descriptors
from dotmo.features.matching import STOCK_RATIO, Matches, match_descriptors
from dotmo.features.networks import NETWORK_NAMES, LazyNetwork
from dotmo.features.opencv import Keypoints
from dotmo.features.patches import assign_orientations
from dotmo.features.projection import Projection, apply_power_law, fit_pca, fit_zca
from dotmo.features.shipped import FITTED_DIRECTORY, load_fitted_model

MIN_IMAGE_SIZE = 32  # Several of OpenCV's algorithms crash on a shorter side.
MIN_FITTING_DESCRIPTORS = 200


@dataclass
class Extractor:
    """Detects, describes and matches one kind of feature. `load_extractor` builds it from a name.

    Attributes:
        name: `[detector+]descriptor[+zca]`.
        settings: The feature's config file, with the detector's config file under "detector".
        weights: Local weight files by network name. Other networks are downloaded.
        device: Where the networks run. Everything else runs on the CPU.
        projections: The fitted PCA and ZCA steps, from `fit_projections`.
    """

    name: str
    settings: dict[str, Any]
    weights: Mapping[str, str | None]
    device: torch.device
    projections: list[Projection] = field(default_factory=list)

    def __post_init__(self) -> None:
        detector = self.settings["detector"]
        relaxed_detector = detector["detect"] | detector["relaxed"] if "relaxed" in detector else None
        self._networks: list[LazyNetwork] = []
        self._detect = self._build_step(detector.get("detect"))
        self._describe = self._build_step(self.settings.get("describe"))
        self._detect_relaxed = self._build_step(relaxed_detector)
        self._refinements = [self._build_step(step) for step in detector.get("refine", [])]
        self._extract = self._build_step(self.settings.get("extract"))
        self._match = self._build_step(self.settings.get("match"))

    def _build_step(self, settings: dict[str, Any] | None) -> Any:
        """Instantiate a step's config, and replace its `network` name with a `LazyNetwork`."""
        if settings is None or "network" not in settings:
            return instantiate(settings)
        network = LazyNetwork(settings["network"], self.weights.get(settings["network"]), self.device)
        self._networks.append(network)
        return partial(instantiate(settings), network=network)

    @property
    def stock_response(self) -> float:
        """The response threshold at the detector's default settings."""
        return (self.settings["detector"] or self.settings).get("stock_response", 0.0)

    def is_stock(self, features: Features) -> np.ndarray:
        """Return a bool (N,) mask of the features that the detector reports at its default settings."""
        min_size = self.settings["detector"].get("stock_size", 0.0)
        return (features.responses >= self.stock_response) & (features.sizes >= min_size)

    @property
    def _projection_fitters(self) -> list[Callable[[np.ndarray], Projection]]:
        pca = partial(fit_pca, dimensions=self.settings.get("pca", 0), power=self.settings.get("pca_power", 1.0))
        return [fit for key, fit in (("pca", pca), ("zca", fit_zca)) if self.settings.get(key)]

    @property
    def needs_fitting(self) -> bool:
        """Whether the descriptor has a PCA or ZCA step."""
        return bool(self._projection_fitters)

    def compute_fingerprint(self) -> str:
        """Hash the settings, projections and weights that determine the output, for cache keys."""
        digest = sha256(json.dumps([self.settings, cv2.__version__, self.device.type], sort_keys=True).encode())
        for projection in self.projections:
            digest.update(projection.mean.tobytes() + projection.matrix.tobytes())
        weight_paths = [Path(network.weights) for network in self._networks if network.weights]
        for path in (*weight_paths, *sorted(FITTED_DIRECTORY.glob("*.safetensors"))):
            digest.update(path.read_bytes())
        return digest.hexdigest()

    def fit_projections(self, training_images: Sequence[np.ndarray]) -> Self:
        """Fit the PCA and ZCA steps.

        Args:
            training_images: uint8 (H, W) images.

        Returns:
            A copy with the fitted projections. This extractor is not modified.
        """
        extractor = replace(self, projections=[])
        batches = [features.descriptors for image in training_images if len(features := extractor.extract(image))]
        if (descriptor_count := sum(map(len, batches))) < MIN_FITTING_DESCRIPTORS:
            raise InputError(
                f"{self.name}: the training scenes have {descriptor_count} keypoints, and fitting needs "
                f"{MIN_FITTING_DESCRIPTORS}; give scenes with more texture"
            )
        descriptors = np.concatenate(batches)
        if descriptors.dtype == np.uint8:
            raise InputError(f"{self.name}: zca needs a real-valued descriptor; remove it or choose another")
        for fit in self._projection_fitters:
            projection = fit(descriptors)
            extractor.projections.append(projection)
            descriptors = projection(descriptors)
        return extractor

    @torch.no_grad()
    def detect(self, image: np.ndarray, valid_mask: np.ndarray | None, max_keypoints: int) -> Keypoints:
        """Detect oriented keypoints.

        Args:
            image: uint8 (H, W) image.
            valid_mask: (H, W). Keypoints are dropped where it is 0.
            max_keypoints: Number of strongest keypoints to keep.

        Returns:
            The keypoints, strongest first. There are none if the image is smaller than `MIN_IMAGE_SIZE`, or if the
            feature detects and describes in one step.
        """
        if not self._detect or min(image.shape) < MIN_IMAGE_SIZE:
            return []
        keypoints = list(self._detect(image))
        if self._detect_relaxed:
            keypoints = merge_detections(keypoints, self._detect_relaxed(image))
        if valid_mask is not None and keypoints:
            points = np.array([keypoint.pt for keypoint in keypoints])
            keypoints = [keypoint for keypoint, is_valid in zip(keypoints, is_visible(points, valid_mask)) if is_valid]
        keypoints = sorted(keypoints, key=lambda keypoint: (-keypoint.response, keypoint.pt, keypoint.angle))[
            :max_keypoints
        ]
        if not keypoints:
            return []
        for refine in self._refinements:
            keypoints = refine(image, keypoints)
        assign_orientations(image, keypoints)
        return keypoints

    @torch.no_grad()
    def extract(
        self,
        image: np.ndarray,
        valid_mask: np.ndarray | None = None,
        max_keypoints: int = 2000,
        keypoints: Keypoints | None = None,
    ) -> Features:
        """Detect and describe features.

        Args:
            image: uint8 (H, W) gray image. ALIKED and DISK also accept (H, W, 3) RGB.
            valid_mask: (H, W). Detected keypoints are dropped where it is 0.
            max_keypoints: Number of strongest detections to keep.
            keypoints: Keypoints to describe, instead of detecting them. ALIKED and DISK ignore it.

        Returns:
            The features, strongest first.
        """
        if self._extract and min(image.shape[:2]) >= MIN_IMAGE_SIZE:
            features = self._extract(image, max_keypoints)
            if valid_mask is not None:
                features = features[is_visible(features.points, valid_mask)]
        else:
            if keypoints is None:
                keypoints = self.detect(image, valid_mask, max_keypoints)
            features = self._describe_keypoints(image, keypoints)
        features.image_size = np.array(image.shape[1::-1])
        if len(features):
            features.descriptors = self._postprocess_descriptors(features.descriptors)
        return features

    def _describe_keypoints(self, image: np.ndarray, keypoints: Keypoints) -> Features:
        if not keypoints:
            return to_features([], None)
        return to_features(*self._describe(image, keypoints, getattr(self._detect, "algorithm", "")))

    def _postprocess_descriptors(self, descriptors: np.ndarray) -> np.ndarray:
        if "power" in self.settings:
            descriptors = apply_power_law(descriptors, self.settings["power"])
        if "hash" in self.settings:
            descriptors = binarize_descriptors(descriptors, **load_fitted_model(self.settings["hash"]).weights)
        for projection in self.projections:
            descriptors = projection(descriptors)
        return descriptors

    @torch.no_grad()
    def match(self, features0: Features, features1: Features) -> Matches:
        """Match with the feature's learned matcher if it has one, and otherwise by nearest neighbor.

        Args:
            features0: The queries.
            features1: The candidates.

        Returns:
            The matches, most confident first.
        """
        if not self._match or min(len(features0), len(features1)) < 2:
            return match_descriptors(features0.descriptors, features1.descriptors)
        pairs, confidences = self._match(features0, features1)
        order = np.argsort(-confidences)
        # LightGlue has already rejected uncertain matches, so its confidences map to ratios that pass the test.
        return Matches(pairs[order], STOCK_RATIO * (1 - confidences[order]), np.ones(len(order), bool))


def load_extractor(
    name: str, weights: Mapping[str, str | None] | None = None, device: torch.device | str = "cpu"
) -> Extractor:
    """Build an extractor from the files in `conf/features/`.

    Args:
        name: `[detector+]descriptor[+zca]`. Without a detector, the descriptor's default detector is used.
        weights: Local weight files by network name. Other networks are downloaded on first use.
        device: Where the networks run.

    Returns:
        The extractor. If its `needs_fitting` is true, call `fit_projections` before use.
    """
    if unknown_names := set(weights or {}) - set(NETWORK_NAMES):
        raise InputError(
            f"no network is named {min(unknown_names)!r}; give weights for one of {', '.join(NETWORK_NAMES)}"
        )
    detector_name, separator, descriptor_name = name.removesuffix("+zca").rpartition("+")
    settings = read_group("features", descriptor_name)
    if separator and "describe" not in settings:
        raise InputError(f"{name}: {descriptor_name} finds its own keypoints; remove the detector")
    if separator or "detector" in settings:
        settings["detector"] = read_group("features/detector", detector_name if separator else settings["detector"])
    else:
        settings["detector"] = {}
    settings["zca"] = name.endswith("+zca")
    return Extractor(name, settings, weights or {}, torch.device(device))
