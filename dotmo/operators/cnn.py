"""The operator for fixed cameras: bands of one size, each with a learned gain map."""

import math

from torch import Tensor

from dotmo.filters import blur, resize, shrink_to
from dotmo.operators.bands import Coarser
from dotmo.operators.base import squash
from dotmo.operators.guided import GuidedOperator


class CnnOperator(GuidedOperator):
    """Untrained, it is the `bandpass` operator. Where the image is flat, so is the output."""

    thin_image_halo = 256

    def _map(self, relative: Tensor, keep_maps: bool) -> tuple[Tensor, dict[str, Tensor]]:
        # Matchers shrink large files too, but less: COLMAP to 3200 px, hloc to 1600.
        pixels = min(max(math.prod(relative.shape[-2:]) / 8, self.working_pixels), 3 * self.working_pixels)
        split = self.bands.split(shrink_to((relative + self.floor).log_(), pixels))
        nothing = relative.new_empty(len(relative), *split.halved.shape[2:], 0)
        octave = self.octave(split, self.gain, Coarser(nothing[:, 0, 0], nothing), False, keep_maps)
        detail = blur(octave.detail, self.finish)
        if detail.shape != relative.shape:
            # Finer detail stays out: its keypoints match worse and would crowd out the learned ones.
            detail = resize(detail, relative.shape[-2:])
        return squash(detail), octave.maps
