"""The settings of a target feature other than SIFT."""

from dataclasses import dataclass

from dotmo.errors import check_integer_range, check_range


@dataclass(frozen=True)
class PointConsumer:
    """The feature and matching rules that the output is optimized for.

    Attributes:
        feature: Its name in `dotmo match`. Validation runs it at its default threshold.
        keypoints: Keypoint limit per image.
        ratio: Threshold of the ratio test.
        cross_check: Whether matches must be mutual.
        weights: ALIKED's weight file. None downloads it.
    """

    feature: str
    keypoints: int
    ratio: float
    cross_check: bool
    weights: str | None = None

    def __post_init__(self) -> None:
        check_integer_range(1, 10**6, keypoints=self.keypoints)
        check_range(1e-4, 1, ratio=self.ratio)
