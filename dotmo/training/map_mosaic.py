"""One image of all modulation maps of a pair of views, for TensorBoard."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from dotmo.operators.base import Operator

TILE_SIZE = (192, 144)  # (width, height) in pixels.
CAPTION_HEIGHT = 16
DISPLAY_QUANTILES = (0.005, 0.995)


def _draw_tile_pair(title: str, planes: Sequence[Tensor], use_color: bool) -> np.ndarray:
    """Return the (1, 1, H, W) `planes` side by side on one scale, under a caption with its range."""
    tiles = [cv2.resize(plane[0, 0].cpu().numpy(), TILE_SIZE, interpolation=cv2.INTER_AREA) for plane in planes]
    values = np.hstack(tiles)
    low, high = np.quantile(values, DISPLAY_QUANTILES)
    gray = (255 * ((values - low) / max(high - low, 1e-6)).clip(0, 1)).astype(np.uint8)
    rgb = cv2.applyColorMap(gray, cv2.COLORMAP_VIRIDIS)[..., ::-1] if use_color else np.dstack([gray] * 3)
    canvas = np.pad(rgb, [(CAPTION_HEIGHT, 0), (0, 6), (0, 0)], constant_values=255)
    caption = f"{title}: {low:.3g} to {high:.3g}"
    cv2.putText(canvas, caption, (2, CAPTION_HEIGHT - 4), cv2.FONT_HERSHEY_SIMPLEX, 0.4, (0, 0, 0), 1, cv2.LINE_AA)
    return canvas


@torch.no_grad()
def draw_map_mosaic(operator: Operator, images: Sequence[Tensor]) -> np.ndarray:
    """Draw the input, the output and every modulation map of two views.

    Args:
        operator: Operator whose maps are drawn.
        images: Two (1, 1, H, W) luminance images on the operator's device.

    Returns:
        (H, W, 3) uint8 RGB with one column per octave and one row per map. Each cell shows both views.
    """
    maps = [operator.modulation_maps(image) for image in images]
    columns: dict[str, list[np.ndarray]] = {}
    for name in maps[0]:
        octave = name.rpartition(".")[0]
        columns.setdefault(octave, []).append(_draw_tile_pair(name, [view[name] for view in maps], use_color=True))
    overview = [
        _draw_tile_pair("log input", [(image + 1e-3).log() for image in images], use_color=False),
        _draw_tile_pair("output", [operator(image) for image in images], use_color=False),
    ]
    stacks = [np.vstack(cells) for cells in (overview, *columns.values())]
    height = max(map(len, stacks))
    return np.hstack(
        [np.pad(stack, [(0, height - len(stack)), (0, 0), (0, 0)], constant_values=255) for stack in stacks]
    )
