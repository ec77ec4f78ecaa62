"""The options of a mapping run that affect its outputs."""

from dataclasses import astuple, dataclass

# A stored format: its hash is part of every output's fingerprint, so any edit maps all of a user's files again.
_SERIALIZATION_FORMAT = "Options(encoding={!r}, level={!r}, color={!r}, save_maps={!r}, fit={!r})"


@dataclass(frozen=True)
class MappingOptions:
    """Everything besides the operator and the input files that determines an output."""

    encoding: str | None = None  # Overrides the transfer function of the input files.
    level: float | None = None  # Fixed reference luminance. By default it is measured for each image.
    color: bool = False
    save_maps: bool = False
    fit_contrast: bool = True  # Whether the operator may fit each image's contrast to its keypoint limit.

    def serialize(self) -> str:
        """Format the values by position, so that the names of this class and its fields do not affect the result."""
        return _SERIALIZATION_FORMAT.format(*astuple(self))
