"""What every operator shares: exposure, black borders, strips and the 8-bit output."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dotmo.io.models import ModelFile, compute_checksum
from dotmo.luminance import REC709, Box, checked_level, content_level, luminance, picture_boxes, relative_to
from dotmo.operators.strips import map_in_strips

OUTPUT = ""  # Its name among the maps.
THIN_IMAGE_SIDE = 16  # An image with a shorter side holds no keypoint, and padding dominates its memory.


class Operator(nn.Module):
    """Linear (B, 1|3, H, W) to (B, 1, H, W) in [0, 1], whatever the exposure or the rest of the batch."""

    settings: dict[str, Any]  # What it was built from; a model file stores them.
    background = 0.0  # What flat black maps to.
    reach: int | None = None  # How far one pixel's influence goes, if it is bounded.
    # For an operator that depends on the image size and so has no `reach`: the strip overlap for thin images, in px.
    thin_image_halo: int | None = None
    channel_weights: Sequence[float] = REC709  # Of red, green and blue in the grey that it maps.
    output_dtype = torch.float32
    working_pixels = math.inf  # A larger picture is analysed at this size.

    def map_relative(self, relative: Tensor) -> Tensor:
        """Map (B, 1, H, W) luminance that is already divided by its level."""
        raise NotImplementedError

    def map_crops(self, relative: Tensor, source_pixel_count: Tensor) -> Tensor:
        """Map square training crops as parts of images that have (B, 1) `source_pixel_count` pixels."""
        return self.map_relative(relative)

    def maps_of_relative(self, relative: Tensor) -> dict[str, Tensor]:
        """With the OUTPUT that they give."""
        return {OUTPUT: self.map_relative(relative)}

    def fit_to_picture(self, output: Tensor) -> Tensor:
        """A last change that depends on the whole picture. A fixed level leaves it out, since video must not jump."""
        return output

    def forward(self, image: Tensor, level: Tensor | float | None = None) -> Tensor:
        """`level` fixes the luminance that counts as 1. With it, the whole frame is mapped as it is."""
        return self.map_pictures(image, level, None, keep_maps=False)[OUTPUT].to(self.output_dtype)

    def modulation_maps(self, image: Tensor, level: Tensor | float | None = None) -> dict[str, Tensor]:
        """The operator's per-pixel settings by name, each (B, 1, H, W). Empty for fixed operators."""
        maps = self.map_pictures(image, level, None, keep_maps=True)
        return {name: values for name, values in maps.items() if name != OUTPUT}

    def map_pictures(
        self, image: Tensor, level: Tensor | float | None, boxes: list[Box] | None, keep_maps: bool, fit: bool = True
    ) -> dict[str, Tensor]:
        """Each image inside its black border. Finding those `boxes` here makes the caller wait for a GPU."""

        def mapped(relative: Tensor) -> dict[str, Tensor]:
            maps = self._map_in_bounded_memory(relative, keep_maps)
            return maps | {OUTPUT: self.fit_to_picture(maps[OUTPUT])} if fit and level is None else maps

        luma = luminance(image, self.channel_weights)
        if level is not None:
            return mapped(relative_to(luma, checked_level(level, len(luma))))
        height, width = luma.shape[-2:]
        groups: dict[Box, list[int]] = defaultdict(list)
        for index, box in enumerate(boxes or picture_boxes(luma)):
            groups[box].append(index)
        if list(groups) == [(0, height, 0, width)]:
            luma = relative_to(luma, content_level(luma))
            return mapped(luma)
        results: dict[str, Tensor] = {}
        for (top, bottom, left, right), members in groups.items():
            inner = luma[members, :, top:bottom, left:right]
            for name, result in mapped(relative_to(inner, content_level(inner))).items():
                filling = ("constant", self.background) if name == OUTPUT else ("replicate", None)
                padded = F.pad(result, [left, width - right, top, height - bottom], *filling)
                results.setdefault(name, torch.empty_like(luma))[members] = padded
        return results

    def fingerprint(self) -> str:
        """Changes with any setting or weight."""
        return compute_checksum(ModelFile(self.settings, self.state_dict()))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`.half()` and the like cast only the output: the work needs float32's range, and the kernels its type."""

        def without_casting(tensor: Tensor) -> Tensor:
            moved = fn(tensor)
            return moved if moved.dtype == tensor.dtype else tensor.to(moved.device)

        self.output_dtype = fn(torch.empty(0, dtype=self.output_dtype)).dtype
        return super()._apply(without_casting, recurse)

    def _map_in_bounded_memory(self, relative: Tensor, keep_maps: bool) -> dict[str, Tensor]:
        function = self.maps_of_relative if keep_maps else partial(Operator.maps_of_relative, self)
        radius = self.reach
        if radius is None and min(relative.shape[-2:]) < THIN_IMAGE_SIDE:
            radius = self.thin_image_halo
        return function(relative) if radius is None else map_in_strips(function, relative, radius)


def squash(detail: Tensor) -> Tensor:
    """log(I/L) to [0, 1]. The curve is fixed, so that a contrast means the same in every image."""
    return (2 * detail).sigmoid_()


def to_bytes(output: Tensor) -> Tensor:
    return (output.detach().float() * 255).round_().to(torch.uint8)


def map_array(operator: Operator, pixels: np.ndarray, device: torch.device | str = "cpu") -> np.ndarray:
    """Linear (H, W[, 1|3]) to uint8 (H, W)."""
    image = torch.from_numpy(np.require(np.atleast_3d(pixels), np.float32, ["C", "W"])).permute(2, 0, 1)
    with torch.no_grad():
        return to_bytes(operator(image[None].to(device)))[0, 0].cpu().numpy()
