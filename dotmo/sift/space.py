"""The Gaussian scale space. Level 0 has a sigma of 0.8 px, and keypoints lie from level 1 on."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dotmo.filters import blur, blur_stack

LEVELS_PER_OCTAVE = 3
# SIFT counts on a variance of 1/4 in the image, and doubling the image adds 3/16.
ASSUMED_VARIANCE = 1 / 16


def sigma_at(level: Any) -> Any:
    return 0.8 * 2 ** (level / LEVELS_PER_OCTAVE)


class Octave(NamedTuple):
    planes: Tensor  # (B, L, H, W)
    first_level: int
    step: float  # Pixels of the image per pixel of a plane.
    start: int  # in `ScaleSpace.values`


class Planes(NamedTuple):
    """One plane per keypoint; each field is (B, K)."""

    start: Tensor
    height: Tensor
    width: Tensor
    step: Tensor


def _stack_from(first: Tensor) -> list[Tensor]:
    """One octave's planes. The first has a sigma of 1.6 of its own pixels."""
    added = tuple(math.sqrt(sigma_at(level) ** 2 - sigma_at(3) ** 2) for level in range(4, 9))
    return [first, *blur_stack(first, added)]


def _blur_to(level: int) -> float:
    return math.sqrt(sigma_at(level) ** 2 - ASSUMED_VARIANCE)


def undoubled_stack(images: Tensor) -> list[Tensor]:
    """SIFT's first two octaves as one, at the images' size, from level 1 on."""
    return blur_stack(images, tuple(map(_blur_to, range(1, 3 * LEVELS_PER_OCTAVE))))


def _first_stack(images: Tensor, doubles: bool) -> list[Tensor]:
    if doubles:
        doubled = F.interpolate(images, [2 * side - 1 for side in images.shape[2:]], None, "bilinear", True)
        return _stack_from(blur(doubled, math.sqrt(sigma_at(3) ** 2 - 1)))
    # The step from the finest plane to the next is too small for a sampled Gaussian, so both start from the image.
    return [blur(images, _blur_to(0)), *undoubled_stack(images)]


def plane_stacks(first: list[Tensor], following: int, octaves: int) -> dict[int, list[Tensor]]:
    """By octave: the `first` as 0, and those from `following` on."""
    stacks = {0: first}
    for index in range(following, octaves):
        stacks[index] = _stack_from(stacks[max(stacks)][-3][..., ::2, ::2].contiguous())
    return stacks


class ScaleSpace:
    """Of (B, 1, H, W)."""

    def __init__(self, images: Tensor, octaves: int, doubles: bool = False) -> None:
        stacks = plane_stacks(_first_stack(images, doubles), 1 if doubles else 2, octaves)
        # One row per image, so that keypoints of all octaves are read at once.
        self.values = torch.cat([plane.flatten(1) for stack in stacks.values() for plane in stack], 1)
        self.octaves, start = list[Octave](), 0
        for index, stack in stacks.items():
            shape, step = (len(stack), *stack[0].shape[2:]), 2.0 ** (index - 1) if index or doubles else 1.0
            planes = self.values.detach()[:, start : start + math.prod(shape)].unflatten(1, shape)
            self.octaves.append(Octave(planes, LEVELS_PER_OCTAVE * index, step, start))
            start += math.prod(shape)
        self.last_level = LEVELS_PER_OCTAVE * octaves

    def planes_at(self, levels: Tensor) -> Planes:
        """The nearest planes on which a keypoint can lie. Each has one plane before it and two after."""
        levels = levels.detach().round().clamp(1, self.last_level).long()
        fields = [levels] * 4
        for planes, first_level, step, start in self.octaves:
            height, width = planes.shape[2:]
            own: tuple[Any, ...] = (start + (levels - first_level) * (height * width), height, width, step)
            fields = [torch.where(levels > first_level, new, old) for new, old in zip(own, fields)]
        return Planes(*fields)

    def read(self, indices: Tensor) -> Tensor:
        return self.values.gather(1, indices.flatten(1)).view(indices.shape)

    def sample(self, planes: Planes, x: Tensor, y: Tensor) -> Tensor:
        """Bilinear values at (B, K, P) points, which are in the planes' own pixels."""
        start, height, width, _ = (field[..., None] for field in planes)
        x, y = x.clamp_min(0).minimum(width - 1.001), y.clamp_min(0).minimum(height - 1.001)
        left, top = x.detach().floor(), y.detach().floor()
        corner = start + top.long() * width + left.long()
        a, b, c, d = self.read(torch.stack([corner, corner + 1, corner + width, corner + width + 1], 1)).unbind(1)
        return torch.lerp(a.lerp(b, x - left), c.lerp(d, x - left), y - top)
