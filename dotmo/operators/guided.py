"""What `cnn` and `pyramid` share: a network that sets the gains of one octave's bands."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dotmo import cpu, cuda
from dotmo.errors import check_range
from dotmo.filters import blur_radius, resize
from dotmo.guidance.cnn import CnnGuidance
from dotmo.guidance.invariants import invariant_features
from dotmo.guidance.shape import WIDEST_ON_CUDA
from dotmo.operators.bands import Bands, Coarser, Octave, Split
from dotmo.operators.base import OUTPUT, Operator
from dotmo.operators.fused import fused_octave


class GuidedOperator(Operator):
    background = 0.5
    sees_borders = True

    def __init__(
        self,
        width: int,
        dilations: Sequence[int],
        strength: float,
        gain: float,
        working_megapixels: float,
        floor: float,
        finish: float,
        bands: dict[str, Any],
    ) -> None:
        super().__init__()
        check_range(0.01, 1000, working_megapixels=working_megapixels)
        check_range(0, 10, strength=strength, gain=gain, finish=finish)
        check_range(1e-6, 256, floor=floor)
        self.width, self.strength, self.gain, self.floor, self.finish = width, strength, gain, floor, finish
        self.working_pixels, self.bands = working_megapixels * 1e6, Bands(**bands)
        fine, coarse = self.bands.feature_counts
        features = fine, coarse + self.further_features()
        self.guidance = CnnGuidance(features, 1 + len(self.bands.weights), width, dilations, self.sees_borders)
        # They hold a layer in registers, the gains in 16 columns, and a picture's places in 32 bits.
        windows_fit = all(blur_radius(size[2]) <= WIDEST_ON_CUDA for size in self.bands.keypoint_sizes)
        self.fits_cuda_kernels = (
            windows_fit and width <= 64 and len(self.bands.weights) < 16 and working_megapixels < 40
        )

    def further_features(self) -> int:
        """How many channels `Coarser` brings to an octave."""
        return 0

    def _map(self, relative: Tensor, keep_maps: bool) -> tuple[Tensor, dict[str, Tensor]]:
        """The output, and the maps at their own sizes."""
        raise NotImplementedError

    def map_relative(self, relative: Tensor) -> Tensor:
        return self._map(relative, keep_maps=False)[0]

    def maps_of_relative(self, relative: Tensor) -> dict[str, Tensor]:
        output, maps = self._map(relative, keep_maps=True)
        return {OUTPUT: output} | {name: resize(values, output.shape[2:]) for name, values in maps.items()}

    def octave(self, split: Split, gain: float, coarser: Coarser, keep_hidden: bool, keep_maps: bool) -> Octave:
        log, arguments = split.stack[0], (self.bands, self.guidance, split, self.strength, gain, coarser, keep_hidden)
        learning = torch.is_grad_enabled() and any(each.requires_grad for each in (log, *self.parameters()))
        fusing = cpu.is_eager() and not learning
        if fusing and cuda.takes(log) and self.fits_cuda_kernels and not keep_maps:
            from dotmo.operators import fused_cuda

            return fused_cuda.fused_octave(*arguments)
        return (fused_octave if fusing and log.is_cpu else plain_octave)(*arguments, keep_maps)


def plain_octave(
    bands: Bands,
    guidance: CnnGuidance,
    split: Split,
    strength: float,
    gain: float,
    coarser: Coarser,
    keep_hidden: bool,
    keep_maps: bool,
) -> Octave:
    """In torch, with gradients. The fused versions are held to it."""
    differences = split.bands()
    fine, coarse = invariant_features(bands.sources(split), differences)
    coarse += [coarser.place[:, None, None].expand(*coarser.hidden.shape[:3], -1), coarser.hidden]
    gains, thetas, hidden = guidance(fine, coarse, keep_hidden)
    maps = bands.filtered(split, thetas) | bands.gain_maps(gains.mul_(strength), gain)
    detail = bands.detail(split, differences, maps)
    if coarser.detail is not None:
        detail = resize(coarser.detail, detail.shape[2:]).add_(detail)
    return Octave(detail, maps["gain"], hidden, maps if keep_maps else {})
