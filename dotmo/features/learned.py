"""Detection, description and matching steps that run a pretrained network."""

import numpy as np
import torch
from kornia.feature import MultiResolutionDetector
from torch import Tensor

from dotmo.features.keypoints import Features, Keypoint, replace_shapes, to_affine_frames
from dotmo.features.networks import LazyNetwork
from dotmo.features.opencv import Keypoints
from dotmo.features.patches import SIFT_PATCH_RADIUS, extract_patches, to_opencv_angle

NOMINAL_SIZE = 8.0  # ALIKED and DISK estimate no keypoint size.
PATCH_SIZE = 32


def _to_sorted_features(points: Tensor, responses: Tensor, descriptors: Tensor) -> Features:
    """The tensors must be on the CPU."""
    sizes = np.full(len(points), NOMINAL_SIZE)
    features = Features(points.double().numpy(), sizes, responses.numpy(), descriptors.numpy())
    return features[np.argsort(-features.responses)]


def _run_on_keypoint_patches(image: np.ndarray, keypoints: Keypoints, network: LazyNetwork) -> np.ndarray:
    return network.run_on_patches(extract_patches(image, to_affine_frames(keypoints), PATCH_SIZE, SIFT_PATCH_RADIUS))


def extract_aliked(image: np.ndarray, max_keypoints: int, network: LazyNetwork) -> Features:
    """Return the `max_keypoints` strongest ALIKED features of a uint8 gray or RGB image, without a threshold."""
    model = network.load(max_num_keypoints=max_keypoints, detection_threshold=0)
    output = model(network.to_image_batch(image))[0]
    return _to_sorted_features(output.keypoints.cpu(), output.keypoint_scores.cpu(), output.descriptors.cpu())


def extract_disk(image: np.ndarray, max_keypoints: int, network: LazyNetwork) -> Features:
    """Return the `max_keypoints` strongest DISK features of a uint8 gray or RGB image, without a threshold."""
    rgb = network.to_image_batch(image).expand(1, 3, -1, -1)
    output = network.load()(rgb, max_keypoints, score_threshold=-np.inf, pad_if_not_divisible=True)[0]
    return _to_sorted_features(output.keypoints.cpu(), output.detection_scores.cpu(), output.descriptors.cpu())


def detect_keynet(image: np.ndarray, max_keypoints: int, network: LazyNetwork) -> Keypoints:
    """Return at most `max_keypoints` KeyNet keypoints of a uint8 (H, W) image, without orientations."""
    detector = MultiResolutionDetector(network.load(), max_keypoints).to(network.device)
    responses, frames = (output[0].cpu().tolist() for output in detector.detect(network.to_image_batch(image)))
    # kornia's frames extend to the edge of the patch, and it pads its output with zeros.
    return [
        Keypoint((x, y), 2 * radius / SIFT_PATCH_RADIUS, response)
        for response, ((radius, _, x), (_, _, y)) in zip(responses, frames)
        if response > 0
    ]


def estimate_affnet_shapes(image: np.ndarray, keypoints: Keypoints, network: LazyNetwork) -> Keypoints:
    """Return copies of `keypoints` with AffNet's affine shapes and without orientations."""
    frames = network.to_batch(to_affine_frames(keypoints) * [SIFT_PATCH_RADIUS, SIFT_PATCH_RADIUS, 1])
    image_batch = network.to_image_batch(image)
    adapted_frames = torch.cat([network.load()(chunk, image_batch).cpu() for chunk in frames.split(512, 1)], 1)
    axes = adapted_frames[0, :, :, :2]
    return replace_shapes(keypoints, (axes / axes.det().sqrt()[:, None, None]).numpy())


def assign_orinet_orientations(image: np.ndarray, keypoints: Keypoints, network: LazyNetwork) -> Keypoints:
    """Set OriNet's orientations in place, and return `keypoints`. They must have no orientation yet."""
    for keypoint, angle in zip(keypoints, _run_on_keypoint_patches(image, keypoints, network)):
        keypoint.angle = to_opencv_angle(float(angle))
    return keypoints


def describe_with_network(
    image: np.ndarray, keypoints: Keypoints, detector: str, network: LazyNetwork
) -> tuple[Keypoints, np.ndarray]:
    """Return `keypoints` and their (N, 128) descriptors from a patch network, such as HardNet or TFeat."""
    return keypoints, _run_on_keypoint_patches(image, keypoints, network)


def match_lightglue(features0: Features, features1: Features, network: LazyNetwork) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, 2) indices of LightGlue's matches, and their (N,) confidences in [0, 1]."""
    inputs = {
        f"image{index}": {
            "keypoints": network.to_batch(features.points),
            "descriptors": network.to_batch(features.descriptors),
            "image_size": network.to_batch(features.image_size),
        }
        for index, features in enumerate((features0, features1))
    }
    output = network.load()(inputs)
    return output["matches"][0].cpu().numpy(), output["scores"][0].cpu().numpy()
