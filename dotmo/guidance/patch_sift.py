"""SIFT of 16×16 patches. It equals kornia's descriptor, but pools with one matrix product."""

import math

import torch
from torch import Tensor

from dotmo.filters import central_differences

PATCH, CELLS, ANGLES = 16, 4, 8


def _pooling(like: Tensor) -> Tensor:
    """(256, 16): each pixel's weight in each cell, a triangle per cell under one Gaussian."""
    pixels = torch.arange(PATCH, device=like.device, dtype=like.dtype)
    gaussian = torch.softmax(-((pixels - (PATCH - 1) / 2) ** 2) / PATCH**2, 0)
    centres = pixels[::CELLS] + 1.5
    along_axis = gaussian[:, None] * (1 - (pixels[:, None] - centres).abs() / 3).clamp_min(0)
    return torch.kron(along_axis, along_axis)


def sift_cells(patches: Tensor) -> Tensor:
    """(N, 16, 16) to the (N, 128) unnormalised histograms of equation 3."""
    dx, dy = (each.flatten(1) for each in central_differences(patches))
    magnitude = torch.sqrt(dx * dx + dy * dy + 1e-10)
    position = torch.atan2(dy, dx + 1e-10) * (ANGLES / (2 * math.pi))
    lower = position.detach().floor()
    upper_share = magnitude * (position - lower)
    bins = (torch.stack([lower, lower + 1], 1).long()) % ANGLES
    shares = torch.stack([magnitude - upper_share, upper_share], 1)
    votes = patches.new_zeros(len(patches), ANGLES, PATCH**2).scatter_(1, bins, shares)
    return (votes @ _pooling(patches)).flatten(1)
