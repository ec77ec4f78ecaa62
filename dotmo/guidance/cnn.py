"""A small CNN from features without direction to modulation maps. Turning or flipping the image turns the maps."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dotmo.errors import check_integer_range
from dotmo.filters import full_precision, half_tanh, resize

HANDED_UP = 16  # Channels that the half-size layers give to the full-size ones.
NEIGHBOUR_TAPS = (0.3, 0.4, 0.3)
CACHED_PIXELS = 2**14


def cached_rows(features: Tensor) -> int:
    """How many rows of (B, H, W, C) to take through per-pixel layers at a time."""
    count, height, width, _ = features.shape
    return -(-CACHED_PIXELS // (count * width)) if features.is_cpu else height


def border_weights(size: int, step: int, sees_borders: bool, device: torch.device | str) -> Tensor:
    """Along one axis: what makes up for the neighbours that lie outside the picture."""
    places = torch.arange(size, device=device)
    outside = (places < step).float() + (places >= size - step)
    return 1 / (1 - NEIGHBOUR_TAPS[0] * outside * (not sees_borders))


class CnnGuidance(nn.Module):
    neighbours: Tensor

    def __init__(
        self, features: tuple[int, int], gains: int, width: int, dilations: Sequence[int], sees_borders: bool
    ) -> None:
        """`features` counts the inputs at full and at half size."""
        super().__init__()
        self.sees_borders = sees_borders
        check_integer_range(
            1, 256, width=width, **{f"dilations[{index}]": step for index, step in enumerate(dilations)}
        )
        check_integer_range(1, 8, **{"the number of dilations": len(dilations)})
        taps, self.dilations = torch.tensor(NEIGHBOUR_TAPS), dilations
        self.register_buffer("neighbours", taps.outer(taps).repeat(width, 1, 1, 1), persistent=False)
        self.embed = nn.Linear(features[1], width)
        self.context = nn.ModuleList(nn.Linear(2 * width, width) for _ in dilations)
        self.theta_head, self.hand_up = nn.Linear(width, 2), nn.Linear(width, HANDED_UP)
        self.detail, self.mix = nn.Linear(features[0] + HANDED_UP, width), nn.Linear(width, width)
        self.head = nn.Linear(width, gains)
        for layer in (self.embed, *self.context, self.hand_up, self.detail, self.mix):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        for parameter in (*self.head.parameters(), *self.theta_head.parameters()):
            nn.init.zeros_(parameter)

    def _in_context(self, features: Tensor) -> Tensor:
        hidden = F.hardswish(self.embed(features))
        for layer, step in zip(self.context, self.dilations):
            around = F.conv2d(hidden.movedim(3, 1), self.neighbours, None, 1, step, step, len(self.neighbours))
            rows, columns = (border_weights(size, step, self.sees_borders, hidden.device) for size in hidden.shape[1:3])
            around = around.movedim(1, 3) * (rows[:, None] * columns).to(around)[..., None]
            hidden = hidden + F.hardswish(layer(torch.cat([hidden, around], 3)))
        return hidden

    def _per_pixel(self, groups: Sequence[Tensor], keep_hidden: bool) -> tuple[Tensor, Tensor]:
        hidden = F.hardswish(self.mix(F.hardswish(self.detail(torch.cat(list(groups), 3)))))
        return half_tanh(self.head(hidden).float()).movedim(3, 1), hidden if keep_hidden else hidden[..., :0]

    def forward(self, fine: list[Tensor], coarse: list[Tensor], keep_hidden: bool) -> tuple[Tensor, Tensor, Tensor]:
        """(B, gains, H, W) and (B, 2, H/2, W/2) values in (-1, 1), all 0 before training, and the last hidden layer."""
        # Groups are joined in the precision of the layers, which halves what is copied.
        dtype = self.embed(self.embed.weight[:1]).dtype
        hidden = self._in_context(torch.cat([group.to(dtype) for group in coarse], 3))
        context = self.hand_up(hidden).movedim(3, 1).contiguous(memory_format=torch.channels_last)
        with full_precision():  # Here that means: in the precision that they come in.
            groups = [*(group.to(dtype) for group in fine), resize(context, fine[0].shape[1:3]).movedim(1, 3)]
        strips = zip(*(group.split(cached_rows(group), 1) for group in groups))
        gains, last = zip(*(self._per_pixel(strip, keep_hidden) for strip in strips))
        thetas = torch.tanh(self.theta_head(hidden).float()).movedim(3, 1).contiguous()
        return torch.cat(gains, 2), thetas, torch.cat(last, 1)
