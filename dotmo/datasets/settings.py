"""The `data` group of the training configuration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dotmo.errors import check_integer_range, check_range


@dataclass(frozen=True)
class DataSettings:
    """Which scenes train and which validate. `conf/data/scenes.yaml` describes each field."""

    root: str | None
    scenes: Sequence[str]
    rendered: str | None
    rendered_share: float
    photos: str | None
    photo_share: float
    held_out: float
    validation: Sequence[str]
    validation_root: str | None
    weights: Mapping[str, float]
    frames: int
    views: int
    validation_frames: int
    longest_side: int
    cache: str

    def __post_init__(self) -> None:
        check_integer_range(2, 10**5, frames=self.frames, validation_frames=self.validation_frames)
        check_integer_range(2, 10**5, longest_side=self.longest_side)
        check_integer_range(3, 1000, views=self.views)
        check_range(0, 0.9, held_out=self.held_out, rendered_share=self.rendered_share)
        check_range(0, 1, photo_share=self.photo_share)
        check_range(1e-6, 1e6, **self.weights)
