"""The default operator: the same bands and the same network in every octave, so that it has no favourite size."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dotmo.errors import InputError, check_integer_range, check_range
from dotmo.filters import blur, enlarge, resize, shrink_to
from dotmo.operators.bands import Coarser, Octave
from dotmo.operators.base import squash
from dotmo.operators.crop_resampling import CropResampler
from dotmo.operators.guided import GuidedOperator
from dotmo.sift.census import best_contrast

DENSEST = 0.025  # Counted keypoints per pixel. Aerial views and rough stone reach 0.023.
Resampling = Callable[[Tensor], Tensor]


class PyramidOperator(GuidedOperator):
    """Untrained, it is a Laplacian pyramid of log luminance whose coarser levels are weaker."""

    # Its coarse octaves span a training crop. From the borders it would learn what holds for crops alone.
    sees_borders = False
    thin_image_halo = 2048
    heights: Tensor  # What each octave is told of its own place.

    def __init__(
        self,
        known_megapixels: Sequence[float],
        octaves: int,
        octave_gain: float,
        base_gain: float,
        fine_gain: float,
        keypoint_limit: int,
        channel_weights: Sequence[float],
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        if len(known_megapixels) != 2 or not 0 < known_megapixels[0] <= known_megapixels[1]:
            raise InputError(f"known_megapixels={known_megapixels}: give [low, high], above 0")
        check_range(0, 10, octave_gain=octave_gain, base_gain=base_gain, fine_gain=fine_gain)
        check_integer_range(1, 12, octaves=octaves)
        check_integer_range(0, 10**6, keypoint_limit=keypoint_limit)
        if len(channel_weights) != 3 or min(channel_weights) < 0 or not abs(sum(channel_weights) - 1) < 0.02:
            raise InputError(f"channel_weights={channel_weights}: give [red, green, blue], from 0 and adding up to 1")
        self.keypoint_limit, self.channel_weights = keypoint_limit, channel_weights
        self.gains = [self.gain * octave_gain**octave for octave in range(octaves)]
        self.base_gain, self.fine_gain, self.known_megapixels = base_gain, fine_gain, known_megapixels
        self.register_buffer("heights", 2.0 ** (1 - torch.arange(octaves))[:, None] - 1, persistent=False)

    def further_features(self) -> int:
        return 2 + self.width

    def fit_to_picture(self, output: Tensor) -> Tensor:
        if not 0 < self.keypoint_limit < DENSEST * output[0].numel() or min(output.shape[2:]) < 32:
            return output
        return torch.lerp(output.new_full((), self.background), output, best_contrast(output, self.keypoint_limit))

    def _log(self, relative: Tensor) -> Tensor:
        return (relative + self.floor).div_(1 + self.floor).log_()

    def _octaves(self, log: Tensor, source_pixel_count: Tensor, keep_maps: bool = False) -> Iterator[Octave]:
        """From the coarsest, which hands its last hidden layer to the next. Each one's detail includes the last's."""
        splits = [self.bands.split(log)]
        while len(splits) < len(self.gains):
            splits.append(self.bands.split(splits[-1].halved))
        # A matcher's keypoint limit is per picture, so a larger one can afford fewer per pixel.
        size = (source_pixel_count / 1e6).clamp(*self.known_megapixels).log()
        places = torch.stack(torch.broadcast_tensors(size.T, self.heights), 2)
        detail = 2 * self.base_gain * torch.tanh(splits[-1].halved / 2)
        hidden = log.new_zeros(len(log), *detail.shape[2:], self.width)
        for index in reversed(range(len(splits))):
            coarser = Coarser(places[index], hidden, detail)
            detail, gain, hidden, maps = self.octave(splits.pop(), self.gains[index], coarser, index > 0, keep_maps)
            detail = blur(detail, self.finish)
            yield Octave(detail, gain, hidden, maps)

    def map_crops(self, relative: Tensor, source_pixel_count: Tensor) -> Tensor:
        log = self._log(relative)
        resampler = CropResampler((self.working_pixels / source_pixel_count).clamp_max(1).sqrt(), log.shape[2])
        small = resampler.downsample(log)
        *_, finest = self._octaves(small, source_pixel_count)
        return squash(self._add_fine_detail(log, small, finest, resampler.upsample, resampler.upsample))

    def _add_fine_detail(
        self, log: Tensor, small: Tensor, finest: Octave, upsample: Resampling, upsample_weights: Resampling
    ) -> Tensor:
        """Upsample `finest.detail` and add what `small` lacks of `log`, except where the network lowers the gain."""
        weight = -self.fine_gain * blur(finest.gain.clamp_max(1), 2.0)
        return upsample(small).sub_(log).mul_(upsample_weights(weight)).add_(upsample(finest.detail))

    def _map(self, relative: Tensor, keep_maps: bool) -> tuple[Tensor, dict[str, Tensor]]:
        log, size = self._log(relative), relative.shape[2:]
        maps: dict[str, Tensor] = {}
        small = shrink_to(log, self.working_pixels, "bicubic")
        octaves = self._octaves(small, log.new_full((len(log), 1), math.prod(size)), keep_maps)
        for index, octave in zip(reversed(range(len(self.gains))), octaves):
            maps = {f"octave{index}.{name}" if index else name: each for name, each in octave.maps.items()} | maps
        detail = octave.detail
        if small.shape != log.shape:
            detail = self._add_fine_detail(log, small, octave, partial(enlarge, size=size), partial(resize, size=size))
        return squash(detail), maps
