"""The distribution of training pairs: `guidance.tune.pairs` in the configuration."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dotmo.errors import InputError, check_integer_range, check_range

SURVEY_SETTINGS = {"megapixels", "zooms", "size_ratios", "slant", "wide_share", "same_light_share", "multi_view_share"}
RANGE_BOUNDS = {"zooms": (0.1, 10), "size_ratios": (1, 8), "megapixels": (0.01, 1000), "limit_scales": (0.01, 100)}


@dataclass(frozen=True)
class PairSettings:
    """Each `*_share` is a probability. Each range is [low, high] and is sampled log-uniformly.

    Attributes:
        zooms: Range of the near view's scale, relative to an aligned scene's frames.
        size_ratios: Range of the near view's scale over the far view's, in a wide pair.
        slant: Largest synthetic anisotropy between two views. Half of the pairs get under a quarter of it.
        wide_share: That a pair is wide.
        same_light_share: That a pair is made from one frame.
        blank_share: That a pair has an area of nothing but noise.
        noise: Most noise that a degraded view gets, relative to its median.
        megapixels: Range of the sizes of the images that the crops stand for.
        crops_per_picture: Number of consecutive pairs that share two images, and so their keypoint limits.
        survey_share: That a pair uses `survey`.
        survey: Overrides of these settings, for large images.
        multi_view_share: That a pair comes from a scene of unaligned views, if there are other scenes too.
        relit_share: That a pair in one lighting has each view relit.
        limit_scales: Range of the factor on the consumer's keypoint limit.
        unlimited_share: That a pair has no keypoint limit and twice the threshold, as in OpenCV's SIFT.
    """

    zooms: Sequence[float]
    size_ratios: Sequence[float]
    slant: float
    wide_share: float
    same_light_share: float
    blank_share: float
    noise: float
    megapixels: Sequence[float]
    crops_per_picture: int
    survey_share: float
    survey: dict[str, Any]
    multi_view_share: float = 0.5
    relit_share: float = 0.0
    limit_scales: Sequence[float] = (1.0, 1.0)
    unlimited_share: float = 0.0

    def __post_init__(self) -> None:
        check_range(0, 1, **{name: value for name, value in vars(self).items() if name.endswith("_share")})
        check_range(1e-4, 1, noise=self.noise)
        check_integer_range(1, 4096, crops_per_picture=self.crops_per_picture)
        check_range(1, 4, slant=self.slant)
        for name, (minimum, maximum) in RANGE_BOUNDS.items():
            bounds = getattr(self, name)
            if len(bounds) != 2 or not minimum <= bounds[0] <= bounds[1] <= maximum:
                raise InputError(f"{name}={bounds}: give [low, high], from {minimum} to {maximum}")
        if unknown := set(self.survey) - SURVEY_SETTINGS:
            raise InputError(f"survey.{min(unknown)}: a survey sets only {', '.join(sorted(SURVEY_SETTINGS))}")
        if self.survey:
            replace(self, **self.survey, survey={})  # Validates the overrides.
