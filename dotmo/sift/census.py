"""How many keypoints COLMAP will find in a picture, and the contrast at which it keeps the most.

COLMAP keeps whole levels from the coarsest, until it is past its limit. Just over the limit, it stops there; just
under, it takes the next level too, which is half as many again and more exact. Less contrast drops only the weakest.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from dotmo.config import read_group
from dotmo.sift.keep import sums_after
from dotmo.sift.peaks import CONTRAST_STEP, STEPS, tally
from dotmo.sift.space import LEVELS_PER_OCTAVE, plane_stacks, undoubled_stack

THRESHOLD, OCTAVES = (read_group("consumer", "colmap")[name] for name in ("threshold", "octaves"))
LONGEST_SIDE = 3200  # To which COLMAP shrinks a picture.
MARGIN = 0.97  # Of the limit. It allows for the count's error.
FINEST_SHARE = 1.3  # Level 1 would need a doubled image to count. It has about so many for each of level 2.


def census(images: Tensor) -> Tensor:
    """(B, STEPS + 1, levels): the keypoints of each level from 1 on, as the contrast is lowered step by step."""
    if (scale := LONGEST_SIDE / max(images.shape[2:])) < 1:
        size = [max(round(scale * side), 16) for side in images.shape[2:]]
        images = F.interpolate(images, size, mode="bicubic", antialias=True)
    counts = images.new_zeros(len(images), LEVELS_PER_OCTAVE * OCTAVES, STEPS + 1)
    for index, stack in plane_stacks(undoubled_stack(images), 2, OCTAVES).items():
        tally(stack, THRESHOLD, counts.narrow(1, LEVELS_PER_OCTAVE * index or 1, len(stack) - 3))
    counts[:, 0].add_(counts[:, 1], alpha=FINEST_SHARE)
    return sums_after(counts).mT


@torch.no_grad()
def best_contrast(images: Tensor, limit: int) -> Tensor:
    """(B, 1, 1, 1) factors, at most 1, for the contrast of (B, 1, H, W) images from 0 to 1."""
    found = census(images.detach())
    kept = (found * (sums_after(found) < MARGIN * limit)).sum(2)
    return (1 - CONTRAST_STEP * kept.argmax(1)).view(-1, 1, 1, 1)
