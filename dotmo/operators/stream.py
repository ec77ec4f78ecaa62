"""Tone mapping for video, where the level must not jump."""

import torch
from torch import Tensor, nn

from dotmo.errors import check_range
from dotmo.luminance import content_level, luminance
from dotmo.operators.base import Operator


class Stream(nn.Module):
    """Feed it consecutive frames at a known, constant exposure; each batch entry is one camera.

    The level, and with it the noise floor, moves `adaptation` of the way to each new frame's.
    At 0 it stays where the first frame that was not black put it.
    """

    def __init__(self, operator: Operator, adaptation: float = 0.02) -> None:
        super().__init__()
        check_range(0, 1, adaptation=adaptation)
        self.operator, self.adaptation = operator, adaptation
        self.log_level: Tensor | None = None

    def forward(self, frames: Tensor) -> Tensor:
        luma = luminance(frames, self.operator.channel_weights)
        lit = luma.amax((1, 2, 3), keepdim=True) > 0
        seen = content_level(luma).log()
        held = torch.full_like(seen, torch.nan) if self.log_level is None else self.log_level
        log_level = torch.where(lit, torch.where(held.isnan(), seen, held.lerp(seen, self.adaptation)), held)
        self.log_level = log_level.detach()  # The state must not keep the autograd graphs of earlier frames alive.
        return self.operator(luma, level=log_level.nan_to_num(0.0).exp())
