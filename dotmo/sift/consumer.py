"""The SIFT that the pictures are for."""

from dataclasses import dataclass

from dotmo.errors import InputError, check_integer_range, check_range


@dataclass(frozen=True)
class Consumer:
    threshold: float  # The least DoG response, on values from 0 to 1.
    octaves: int  # The first is the doubled image.
    doubles: bool  # Whether the soft SIFT really doubles it. That is exact, and takes twice as long.
    softness: float  # Of its test for an extremum. Less is truer, and gives noisier gradients.
    keeps: str  # Which keypoints stay when there are too many: the strongest, or whole levels from the coarsest.
    keypoints: int  # Per picture.
    direction_smoothing: float  # Of the orientation histogram, in bins.
    root: bool  # RootSIFT
    ratio: float
    cross_check: bool

    def __post_init__(self) -> None:
        check_range(1e-4, 1, threshold=self.threshold, ratio=self.ratio)
        check_range(0.1, 9, direction_smoothing=self.direction_smoothing)
        check_range(0.01, 10, softness=self.softness)
        check_integer_range(2, 6, octaves=self.octaves)
        check_integer_range(1, 10**6, keypoints=self.keypoints)
        if self.keeps not in ("strongest", "coarsest"):
            raise InputError(f"keeps={self.keeps!r}: give strongest or coarsest")
