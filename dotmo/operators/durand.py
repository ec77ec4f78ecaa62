"""Durand and Dorsey 2002: compress a bilateral base layer and keep the detail."""

import math

from torch import Tensor

from dotmo.bilateral import bilateral_filter, sparse_window
from dotmo.errors import check_range
from dotmo.luminance import content_quantile
from dotmo.operators.exposure import Exposure
from dotmo.operators.strips import map_in_strips

FLOOR = 1e-3


class Durand(Exposure):
    """`range_sigma` is in natural log units; the base layer ends up spanning `contrast`:1."""

    def __init__(
        self, spatial_sigma: float, range_sigma: float, contrast: float, white_quantile: float, gamma: float
    ) -> None:
        super().__init__(white_quantile, gamma)
        check_range(0.01, 256, spatial_sigma=spatial_sigma, range_sigma=range_sigma)
        check_range(1, 1e4, contrast=contrast)
        self.spatial_sigma, self.range_sigma, self.contrast = spatial_sigma, range_sigma, contrast

    def compress(self, clipped: Tensor, white: Tensor) -> Tensor:
        log = (clipped + FLOOR).log()
        radius, stride = sparse_window(self.spatial_sigma)

        def filter_strip(strip: Tensor) -> dict[str, Tensor]:
            return {"base": bilateral_filter(strip, self.spatial_sigma, self.range_sigma, radius, stride)}

        base = map_in_strips(filter_strip, log, radius * stride)["base"]
        lit = base.exp() * (clipped > 0)
        darkest, brightest = content_quantile(lit, 0.01).log(), content_quantile(lit, 0.99).log()
        compression = math.log(self.contrast) / (brightest - darkest).clamp_min(0.1)
        return (compression * (base - brightest) + log - base).exp()
