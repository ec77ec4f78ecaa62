"""Orientations and descriptors: both are histograms of the gradients around a keypoint."""

import math
from importlib import import_module
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dotmo import cuda
from dotmo.sift.space import Planes, ScaleSpace, sigma_at

BINS = 36
RIVAL_PEAK = 0.8  # SIFT makes a keypoint of every peak this high.


def circular_gaps(count: int) -> Tensor:
    return (torch.arange(count)[:, None] - torch.arange(count) + count // 2) % count - count // 2


def frames_of(positions: Tensor, levels: Tensor, angles: Tensor) -> Tensor:
    """(B, K, 2, 3) maps from a patch, in keypoint sigmas, to the image."""
    cos, sin = sigma_at(levels) * angles.cos(), sigma_at(levels) * angles.sin()
    return torch.stack([cos, -sin, positions[..., 0], sin, cos, positions[..., 1]], 2).unflatten(2, (2, 3))


def vote(
    space: ScaleSpace, planes: Planes, frames: Tensor, turns: Tensor, grid: Tensor, pooling: Tensor, bins: int
) -> Tensor:
    """(B, K, bins, cells): the gradient at each point of `grid` votes for two bins, in the cells of `pooling`."""
    x, y = (frames[..., :2] @ grid.T + frames[..., 2:]).unbind(2)
    x, y = (each.clamp_min(1).minimum(size[..., None] - 2.01) for each, size in ((x, planes.width), (y, planes.height)))
    around = space.sample(planes, torch.cat([x + 1, x - 1, x, x], 2), torch.cat([y, y, y + 1, y - 1], 2))
    right, left, down, up = around.chunk(4, 2)
    dx, dy = right - left, down - up
    squares = dx * dx + dy * dy
    angles = torch.atan2(dy, dx.where(squares > 1e-20, 1))
    # The angle of a vanishing gradient must not get a steep slope.
    angles = angles.detach().lerp(angles, (squares / (squares + 1e-7)).detach())
    position, lengths = (angles / math.tau - turns[..., None]) * bins, (squares + 1e-7).sqrt()
    lower = position.detach().floor()
    upper_votes = lengths * (position - lower)
    where = torch.stack([lower, lower + 1], 2).long() % bins
    votes = lengths.new_zeros(*x.shape[:2], bins, len(grid))
    return votes.scatter(2, where, torch.stack([lengths - upper_votes, upper_votes], 2)) @ pooling


class _KernelVote(torch.autograd.Function):
    """`vote`, leaving out the keypoints that are not used."""

    @staticmethod
    def forward(ctx: Any, bins: int, values: Tensor, *inputs: Tensor) -> Tensor:
        inputs = tuple(each.contiguous() for each in inputs)
        ctx.save_for_backward(values, *inputs)
        ctx.vote = import_module(f"dotmo.sift.{'cuda' if cuda.takes(values) else 'cpu'}_kernels").vote
        votes = values.new_zeros(*inputs[0].shape[:2], bins, inputs[-1].shape[1])
        ctx.vote(values, inputs, votes)
        return votes

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        values, planes, frames, turns, used, *pattern = ctx.saved_tensors
        gradients = to_values, to_frames, to_turns = tuple(map(torch.zeros_like, (values, frames, turns)))
        used = used & (grad.abs().amax((2, 3)) > 0)
        ctx.vote(values, (planes, frames, turns, used, *pattern), grad.contiguous(), gradients)
        return None, to_values, None, to_frames, to_turns, None, None, None


class Histograms(nn.Module):
    grid: Tensor
    pooling: Tensor

    def __init__(self, grid: Tensor, pooling: Tensor, bins: int) -> None:
        super().__init__()
        self.bins = bins
        self.register_buffer("grid", grid.contiguous(), persistent=False)
        self.register_buffer("pooling", pooling.contiguous(), persistent=False)

    def forward(self, space: ScaleSpace, frames: Tensor, levels: Tensor, used: Tensor) -> Tensor:
        """Bins count from each frame's x axis. Keypoints that are not `used` get zeros."""
        planes = space.planes_at(levels)
        turns = torch.atan2(frames[..., 1, 0], frames[..., 0, 0]) / math.tau
        frames = frames / planes.step[..., None, None]
        if cuda.takes(frames) or (frames.is_cpu and frames.dtype == torch.float32):
            places = torch.stack(planes[:3], 2)
            return _KernelVote.apply(self.bins, space.values, places, frames, turns, used, self.grid, self.pooling)
        return vote(space, planes, frames, turns, self.grid, self.pooling, self.bins) * used[..., None, None]


class Orientations(nn.Module):
    smoothing: Tensor

    def __init__(self, smoothing: float) -> None:
        super().__init__()
        square = torch.cartesian_prod(*[torch.linspace(-3.5, 3.5, 11)] * 2).flip(1)
        disc = square[square.norm(dim=1) < 3.7]
        self.histograms = Histograms(disc, torch.exp(-disc.square().sum(1, keepdim=True) / (2 * 1.5**2)), BINS)
        self.register_buffer("smoothing", torch.exp(-((circular_gaps(BINS) / smoothing) ** 2) / 2), persistent=False)
        self.peak_softness = 0.05 / smoothing  # Smoother histograms have gentler slopes.

    def forward(self, space: ScaleSpace, frames: Tensor, levels: Tensor, used: Tensor) -> Tensor:
        """(B, K, 36) smoothed histograms whose highest bin is 1."""
        histograms = self.histograms(space, frames, levels, used)[..., 0] @ self.smoothing
        return histograms / (histograms.amax(2, keepdim=True) + 1e-9)

    def peaks(self, histograms: Tensor) -> Tensor:
        """The chance that each bin gives a keypoint."""
        rises = torch.tanh((histograms - histograms.roll(1, 2)) * (1.2 / self.peak_softness))
        peaks = ((rises - rises.roll(-1, 2)) / 2).relu() * torch.sigmoid((histograms - RIVAL_PEAK) / 0.08)
        return peaks / peaks.sum(2, keepdim=True).clamp(1e-3, 1)


def refined_angles(histograms: Tensor, bins: Tensor) -> Tensor:
    """Radians, by a parabola through each of (B, K) `bins` and its neighbours."""
    before, own, after = histograms.gather(2, torch.stack([bins - 1, bins, bins + 1], 2) % BINS).unbind(2)
    return (bins + ((after - before) / (2 * (2 * own - before - after).relu() + 0.004)).clamp(-1, 1)) * (
        math.tau / BINS
    )


class Descriptors(nn.Module):
    def __init__(self, root: bool) -> None:
        super().__init__()
        steps, centres = torch.linspace(-6.05, 6.05, 12), torch.linspace(-4.5, 4.5, 4)
        cells = (1 - (steps - centres[:, None]).abs() / 3).relu() * torch.exp(-(steps**2) / (2 * 6**2))
        self.histograms = Histograms(torch.cartesian_prod(steps, steps).flip(1), torch.kron(cells, cells).T, 8)
        self.root = root

    def forward(self, space: ScaleSpace, frames: Tensor, levels: Tensor, used: Tensor) -> Tensor:
        """(B, K, 128) of unit length, ordered by bin, row and column."""
        clipped = F.normalize(self.histograms(space, frames, levels, used).flatten(2), dim=2, eps=1e-6).clamp_max(0.2)
        # The small offset bounds the root's slope in empty bins.
        return F.normalize((clipped + 1e-3).sqrt() if self.root else clipped, dim=2, eps=1e-6)
