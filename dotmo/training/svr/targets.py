"""The SVR's training samples: for each key location, the θ that maximizes its descriptors' similarity."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from kornia.feature import SIFTDescriptor
from torch import Tensor

from dotmo.bilateral import bilateral_filter
from dotmo.data.scenes import Scene
from dotmo.errors import check_integer_range
from dotmo.geometry.homography import translation
from dotmo.guidance.patch_sift import PATCH
from dotmo.operators.bilateral import SvrOperator
from dotmo.training.svr.key_locations import find_key_locations


@dataclass(frozen=True)
class TargetSettings:
    """The `guidance.targets` section of the configuration.

    Attributes:
        samples: Maximum number of samples per scene. A sample is one key location under one lighting.
        tolerance: Largest distance between two detections of a key location, in pixels.
        steps: Number of SGD steps.
        step_size: The paper's initial step size γ0.
        epsilon: The margin of equation 4.
        negatives: Weight of the reversed loss on the hardest negative.
        pull: Weight of the L2 regularization towards the operator's constant θ.
    """

    samples: int
    tolerance: float
    steps: int
    step_size: float
    epsilon: float
    negatives: float
    pull: float

    def __post_init__(self) -> None:
        check_integer_range(1, 10**6, samples=self.samples, steps=self.steps)


@dataclass
class Samples:
    """The SVR's training samples from one scene.

    Attributes:
        features: (N, F) regressor inputs.
        offsets: (N, 2) targets, in the guidance's units.
        location_count: Sample i belongs to key location i modulo this.
        losses: Mean loss at each SGD step.
    """

    features: Tensor
    offsets: Tensor
    location_count: int
    losses: list[float]


def crop_filter_inputs(operator: SvrOperator, scene: Scene, locations: np.ndarray) -> Tensor:
    """Crop the filter's input around each key location in each frame.

    Args:
        operator: Defines the filter's input and window.
        scene: An aligned scene of L frames.
        locations: (N, 2) scene coordinates.

    Returns:
        (L, N, S, S) crops: the descriptor patch plus the filter's radius on every side.
    """
    side = PATCH + 2 * operator.radius * operator.stride
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    crops = []
    for frame, to_scene in zip(scene.frames, scene.frame_to_scene):
        signal = operator.signal(torch.from_numpy(frame)[None, None])[0, 0].numpy()
        to_frame = [np.linalg.inv(to_scene) @ translation(location.round() - side // 2) for location in locations]
        crops.append(
            [
                cv2.warpPerspective(signal, matrix, (side, side), None, flags, cv2.BORDER_REFLECT_101)
                for matrix in to_frame
            ]
        )
    return torch.from_numpy(np.array(crops))


def _crop_center(crops: Tensor) -> Tensor:
    margin = (crops.shape[-1] - PATCH) // 2
    return crops[..., margin:-margin, margin:-margin]


def map_patches(operator: SvrOperator, crops: Tensor, thetas: Tensor) -> Tensor:
    """Tone-map (N, S, S) `crops` with their (N, 2) `thetas`; return the central (N, 16, 16) patches."""
    crop_count, side = crops.shape[:2]
    margin = side - PATCH
    # The crops are concatenated horizontally, since rows of 16 pixels underfill the CPU kernel's SIMD vectors.
    strip = F.pad(crops.transpose(0, 1).flatten(1), [0, margin])[None, None]
    theta1, theta2 = thetas.T.repeat_interleave(side, 1)
    base = bilateral_filter(strip, theta1, theta2, operator.radius, operator.stride, pad=False)
    return operator.divide(_crop_center(crops), base.view(PATCH, crop_count, side)[..., :PATCH].transpose(0, 1))


def optimize_offsets(
    operator: SvrOperator, crops: Tensor, settings: TargetSettings, generator: torch.Generator
) -> tuple[Tensor, list[float]]:
    """Minimize equation 4 by SGD for all locations at once, each on its own random pair of lightings per step.

    Args:
        operator: Converts offsets to θ and maps the patches.
        crops: (L, N, S, S) inputs of the filter, for L lightings and N locations.
        settings: The loss and the step schedule.
        generator: CPU generator for the pairs of lightings.

    Returns:
        The (N, 2) offsets in the guidance's units, and the mean loss of each step.
    """
    lighting_count, crop_count = crops.shape[:2]
    sift = SIFTDescriptor(PATCH, rootsift=False).requires_grad_(False).to(crops.device)
    guidance = operator.guidance
    location_indices = torch.arange(crop_count, device=crops.device)
    losses = []
    offsets = crops.new_zeros(crop_count, 2)
    for step in range(settings.steps):
        lighting_indices = torch.rand(lighting_count, crop_count, generator=generator).argsort(0)[:2].to(crops.device)
        offsets.requires_grad_()
        thetas = guidance.to_thetas(offsets).repeat(2, 1)
        descriptors0, descriptors1 = sift(
            map_patches(operator, crops[lighting_indices, location_indices].flatten(0, 1), thetas)[:, None]
        ).chunk(2)
        loss = F.softplus(
            settings.epsilon - (descriptors0 * descriptors1).sum(1)
        ) + settings.pull * offsets.square().sum(1)
        if settings.negatives and crop_count > 1:
            hardest_negatives = (descriptors0 @ descriptors1.detach().T).fill_diagonal_(-1).amax(1)
            loss = loss + settings.negatives * F.softplus(hardest_negatives - settings.epsilon)
        (gradient,) = torch.autograd.grad(loss.sum(), offsets)
        # Nearly flat patches have enormous gradients.
        update = (settings.step_size / (step + 1) * gradient.nan_to_num()).clamp(-0.25, 0.25)
        offsets = (offsets.detach() - update).clamp(-guidance.start, 1 - guidance.start)
        losses.append(loss.detach().mean())
    return offsets, torch.stack(losses).tolist()


def compute_scene_samples(operator: SvrOperator, scene: Scene, settings: TargetSettings, seed: int) -> Samples | None:
    """Return the SVR's training samples from `scene`, or None if it has no key location."""
    locations = np.random.default_rng(seed).permutation(find_key_locations(scene, settings.tolerance))
    if not len(locations):
        return None
    locations = locations[: math.ceil(settings.samples / len(scene.frames))]
    crops = crop_filter_inputs(operator, scene, locations).to(operator.guidance.start.device)
    offsets, losses = optimize_offsets(operator, crops, settings, torch.Generator().manual_seed(seed))
    return Samples(
        operator.guidance.describe(_crop_center(crops).flatten(0, 1)),
        offsets.repeat(len(crops), 1),
        len(offsets),
        losses,
    )
