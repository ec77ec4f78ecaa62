"""Luminance, and the statistics that make operators blind to exposure and to black surroundings."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dotmo import cpu, cuda
from dotmo.errors import InputError, check_range

REC709 = (0.2126, 0.7152, 0.0722)
BLACK_STOPS = 18  # This far below an image's bright parts, a pixel is background.
CEILING = 2.0**30  # The largest relative luminance; infinities land here.
STATISTICS_PIXELS = 2**20
UNLIT = -1000.0  # Stands for the log of black and of infinity.
# Each pass keeps the logs that are at most so far below the mean of those before.
# Two climb to the mean of roughly the brightest quarter, and the last takes in all that is not black.
DROPS = (0.01, 0.01, BLACK_STOPS * math.log(2))
LEVEL_LIMITS = (1e-44, 3e38)

Box = tuple[int, int, int, int]  # top, bottom, left, right


def luminance(image: Tensor, weights: Sequence[float] = REC709) -> Tensor:
    """(B, 1|3, H, W) linear RGB to (B, 1, H, W) float32. NaN and negative values become black."""
    if image.ndim != 4 or image.shape[1] not in (1, 3) or image.numel() == 0:
        raise InputError(f"expected a non-empty (B, 1|3, H, W) tensor, got {tuple(image.shape)}")
    if not image.is_floating_point():
        raise InputError(f"expected linear floats, got {image.dtype}: dotmo.tone_map decodes integer images")
    image = image.float()
    if cuda.takes(image) and cpu.is_eager() and not image.requires_grad:
        from dotmo.cuda.luminance import grey

        return grey(image, weights if image.shape[1] == 3 else [1])
    if image.shape[1] == 1:
        return image.nan_to_num(0.0, math.inf, 0.0).clamp_min_(0)
    red, green, blue = image.split(1, dim=1)
    luma = (weights[0] * red).add_(green, alpha=weights[1]).add_(blue, alpha=weights[2])
    return luma.nan_to_num_(0.0, math.inf, 0.0).clamp_min_(0)


def _sample(luma: Tensor) -> Tensor:
    step = math.ceil(math.sqrt(luma.shape[-2] * luma.shape[-1] / STATISTICS_PIXELS))
    return luma[..., ::step, ::step]


def _above(logs: Tensor, least: Tensor | float) -> Tensor:
    """As 1 or 0."""
    return torch.gt(logs, least, out=torch.empty_like(logs))


def _mean(logs: Tensor, weights: Tensor) -> Tensor:
    """NaN where there is nothing, and nothing is above NaN."""
    count = weights.sum(1, keepdim=True)
    return weights.mul_(logs).sum(1, keepdim=True) / count


def _logs_and_content(samples: Tensor) -> tuple[Tensor, Tensor]:
    """Log samples, and which of them are content."""
    logs = samples.log().nan_to_num_(UNLIT, UNLIT, UNLIT)
    content = _above(logs, UNLIT)
    for drop in DROPS:
        content = _above(logs, _mean(logs, content) - drop)
    return logs, content


def content_level(luma: Tensor) -> Tensor:
    """The log-mean of what is not black, as (B, 1, 1, 1); 1 for a black image. Differentiable in `luma`."""
    samples = _sample(luma)
    if cuda.takes(samples) and cpu.is_eager() and not samples.requires_grad:
        from dotmo.cuda import luminance as kernels

        return kernels.content_level(samples, DROPS, LEVEL_LIMITS)
    samples = samples.flatten(1)
    logs, content = _logs_and_content(samples.detach())
    if samples.requires_grad:
        # Masking precedes the logarithm, whose derivative at 0 would make the gradient NaN.
        logs = samples.where(content.bool(), 1).log()
    return _mean(logs, content).exp().nan_to_num(1.0).clamp(*LEVEL_LIMITS).view(-1, 1, 1, 1)


def checked_level(level: Tensor | float, count: int) -> Tensor | float:
    """A caller's level, shaped to divide `count` images. Checking it never waits for a GPU or breaks a graph."""
    if not isinstance(level, Tensor):
        check_range(1e-30, 1e30, level=float(level))
        return float(level)
    if level.numel() not in (1, count):
        raise InputError(f"level has {level.numel()} values for {count} images; give one, or one for each")
    level = level.float().reshape(-1, 1, 1, 1)
    usable = (level > 0) & (level < math.inf)
    if cpu.takes(level) and not usable.all():
        raise InputError(f"level={level[~usable][0]:g}: give a finite number above 0")
    return torch.where(usable, level, 1)


def relative_to(luma: Tensor, level: Tensor | float) -> Tensor:
    """Divide by the reference luminance and saturate at CEILING."""
    if isinstance(level, Tensor) and level.requires_grad:
        # An infinite pixel would contribute 0 * inf to the gradient of `level`, and from there to every pixel.
        is_saturated = luma.detach() / level.detach() > CEILING
        return (luma.masked_fill(is_saturated, 0) / level).masked_fill(is_saturated, CEILING)
    return (luma / level).clamp_max_(CEILING)


def _ranked(values: Tensor, ranks: Tensor, most: int) -> Tensor:
    """Of each row, the value with so many above it. No rank is above `most`."""
    if not cpu.takes(values):
        return values.topk(most + 1).values.gather(1, ranks)
    # numpy is up to 20 times as fast.
    rows = zip(values.numpy(), (values.shape[1] - 1 - ranks[:, 0]).tolist())
    return torch.from_numpy(np.stack([np.partition(row, place)[place, None] for row, place in rows]))


def content_quantile(luma: Tensor, quantile: float) -> Tensor:
    """A quantile of what is not black, as (B, 1, 1, 1); 1 for a black image. Differentiable in `luma`."""
    samples = _sample(luma).flatten(1)
    content = _logs_and_content(samples.detach())[1].bool()
    count = content.sum(1, keepdim=True)
    rank = ((1 - quantile) * count).long().clamp_max((count - 1).clamp_min(0))
    most = int((1 - quantile) * samples.shape[1])
    value = _ranked(torch.where(content, samples.detach(), 0), rank.clamp_max(most), most)
    if samples.requires_grad:
        # The added term is exactly 0. It divides the gradient evenly among the samples that equal the quantile.
        is_selected = samples == value
        value = value + (samples - value).where(is_selected, 0).sum(1, True) / is_selected.sum(1, True).clamp_min(1)
    return torch.where(count > 0, value, 1).view(-1, 1, 1, 1)


def picture_boxes(luma: Tensor) -> list[Box]:
    """Each image's rectangle inside its black border. An object on black has no border to cut."""
    height, width = luma.shape[-2:]
    sides = (luma[..., 0, :], luma[..., -1, :], luma[..., 0], luma[..., -1])
    may_have_border = (torch.cat([side.amax(2) for side in sides], 1).amin(1) == 0).tolist()
    return [
        _picture_box(image[0] > 0) if bordered else (0, height, 0, width)
        for image, bordered in zip(luma, may_have_border)
    ]


def _picture_box(lit: Tensor) -> Box:
    rows, columns = lit.any(1).nonzero(), lit.any(0).nonzero()
    if len(rows):
        top, bottom, left, right = int(rows[0]), int(rows[-1]) + 1, int(columns[0]), int(columns[-1]) + 1
        inner = lit[top:bottom, left:right]
        rim = torch.cat([inner[0], inner[-1], inner[:, 0], inner[:, -1]])
        if rim.float().mean() > 0.4:
            return top, bottom, left, right
    return 0, lit.shape[0], 0, lit.shape[1]
