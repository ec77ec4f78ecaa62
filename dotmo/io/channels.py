"""Selection of the subimage (EXR part or TIFF page) and the channels that hold a file's main image."""

import re
from dataclasses import dataclass
from typing import Any

from dotmo.errors import InputError

_COLOR_CHANNEL_SETS = (("r", "g", "b"), ("red", "green", "blue"), ("y",))
_PREVIEW_OR_MASK_BITS = 0b101  # In TIFF's NewSubfileType tag.
_BEAUTY_LAYER_PATTERN = re.compile(r"combined|beauty|rgb|colou?r$|image|composite")
_DATA_LAYER_PATTERN = re.compile(
    r"depth|normal|position|motion|vector|velocity|disparity|mask|crypto|mist|(^|\.)(z|n|p|uv)$"
)


@dataclass(frozen=True)
class ColorChannels:
    """Location of an image within a file. `color_indices` is in R, G, B order, or has one index for gray."""

    subimage_index: int
    color_indices: tuple[int, ...]
    alpha_index: int | None


def _group_channels_by_layer(spec: Any) -> dict[str, dict[str, int]]:
    """Return the channel indices by lowercase layer name and channel name."""
    layers: dict[str, dict[str, int]] = {}
    for index, name in enumerate(spec.channelnames):
        layer, _, channel = name.lower().rpartition(".")
        layers.setdefault(layer, {})[channel] = index
    return layers


def find_color_channels(specs: list[Any]) -> ColorChannels:
    """Select the color channels: prefer an unnamed or beauty layer, then RGB to gray, then the first in the file.

    Args:
        specs: The OpenImageIO ImageSpec of each subimage.

    Returns:
        The selected subimage and channels. Data layers, such as depth or normals, are never selected.
    """
    candidates: list[tuple[tuple[int, ...], ColorChannels]] = []
    for subimage_index, spec in enumerate(specs):
        for layer, channels in _group_channels_by_layer(spec).items():
            label = layer or spec.get_string_attribute("name").lower()
            color_names = next((names for names in _COLOR_CHANNEL_SETS if set(names) <= set(channels)), None)
            is_vector_component = color_names == ("y",) and "x" in channels
            if color_names is None or is_vector_component or _DATA_LAYER_PATTERN.search(label):
                continue
            is_auxiliary = bool(label) and not _BEAUTY_LAYER_PATTERN.search(label)
            sort_key = (is_auxiliary, bool(layer), -len(color_names), len(candidates))
            color_indices = tuple(channels[name] for name in color_names)
            candidates.append((sort_key, ColorChannels(subimage_index, color_indices, channels.get("a"))))
    if not candidates:
        channel_names = ", ".join(name for spec in specs for name in spec.channelnames)
        raise InputError(f"no color channels among {channel_names:.80}; export R, G, B or Y")
    return min(candidates, key=lambda candidate: candidate[0])[1]


def find_full_resolution_pages(specs: list[Any]) -> list[int]:
    """Return the indices of the pages that are neither previews nor masks, largest first, with ties in file order."""
    page_indices = [
        index
        for index, spec in enumerate(specs)
        if not spec.get_int_attribute("tiff:subfiletype") & _PREVIEW_OR_MASK_BITS
    ]
    return sorted(page_indices, key=lambda index: -specs[index].image_pixels())
