"""A kernel regressor from the CNN's features to a gain for each band, pixel by pixel."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from dotmo.errors import check_integer_range, check_range
from dotmo.filters import blur_radius, blur_stack, half_tanh, resize
from dotmo.guidance.cnn import cached_rows
from dotmo.guidance.invariants import Size, check_scales, feature_counts, feature_sources, invariant_features
from dotmo.guidance.rff import RffRegressor


class BandSvr(nn.Module):
    """Its kernel is exp(−‖A(x − y)‖²). Tuning learns A, since the features matter very unequally."""

    def __init__(
        self,
        sigmas: Sequence[float],
        keypoint_sizes: Sequence[Size],
        dimensions: int,
        frequencies: int,
        weight_span: float,
        gain_span: float,
    ) -> None:
        super().__init__()
        check_scales(sigmas, keypoint_sizes)
        check_integer_range(1, 4096, dimensions=dimensions, frequencies=frequencies)
        check_range(0, 100, weight_span=weight_span, gain_span=gain_span)
        self.sigmas, self.keypoint_sizes = tuple(sigmas), keypoint_sizes
        self.weight_span, self.gain_span = weight_span, gain_span
        self.fine, self.coarse = (
            nn.Linear(count, dimensions, False) for count in feature_counts(len(sigmas), len(keypoint_sizes))
        )
        self.reach = 2 * blur_radius(max(sigmas[-1], 16))  # The widest feature is a blur of 16 px.
        self.regressor = RffRegressor(dimensions, frequencies, 1 + len(sigmas))
        self.regressor.gamma.fill_(1 / dimensions)

    def _per_pixel(self, coarse: Tensor, *fine: Tensor) -> Tensor:
        embedded = self.regressor.embed(self.fine(torch.cat(fine, 3)) + coarse)
        # Times the embedding's own scale, so that a step of the weights moves the gains as it does in the CNN.
        return half_tanh(self.regressor(embedded).float() * embedded.shape[3] ** 0.5 / 2).movedim(3, 1)

    def forward(self, log: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The weighted sum of the bands, and the maps: each band's gain and one for everything."""
        stack = [log, *blur_stack(log, self.sigmas)]
        bands = [finer - coarser for finer, coarser in pairwise(stack)]
        fine, coarse = invariant_features(feature_sources(stack, self.keypoint_sizes), bands)
        context = resize(self.coarse(torch.cat(coarse, 3)).movedim(3, 1), log.shape[2:]).movedim(1, 3)
        strips = zip(*(group.split(cached_rows(context), 1) for group in (context, *fine)))
        shared, *changes = torch.cat([self._per_pixel(*strip) for strip in strips], 2).split(1, 1)
        maps = {f"gain{band}": self.weight_span * change for band, change in enumerate(changes)}
        detail = (torch.cat(bands, 1) * torch.cat(list(maps.values()), 1)).sum(1, keepdim=True)
        return detail, maps | {"gain": (self.gain_span * shared).exp()}
