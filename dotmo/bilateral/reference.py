"""The filter in plain torch: the definition, and the back end for other devices and for float64."""

from collections.abc import Iterator

import torch
from torch import Tensor

from dotmo.filters import mirror_pad

Window = tuple[slice, slice, slice]


def _taps(height: int, width: int, radius: int, stride: int) -> Iterator[tuple[Window, int]]:
    """Each tap's view into the padded image, and its squared distance."""
    for row in range(2 * radius + 1):
        for column in range(2 * radius + 1):
            top, left = row * stride, column * stride
            distance = stride**2 * ((row - radius) ** 2 + (column - radius) ** 2)
            yield (slice(None), slice(top, top + height), slice(left, left + width)), distance


def bilateral_reference(image: Tensor, spatial: Tensor, range_: Tensor, radius: int, stride: int = 1) -> Tensor:
    """Equation 2 as written, for (B, 1, H, W). Autograd keeps every tap, so use it on small images."""
    padded = mirror_pad(image, radius * stride)[:, 0]
    total, weights = torch.zeros_like(image), torch.zeros_like(image)
    for window, distance in _taps(image.shape[-2], image.shape[-1], radius, stride):
        neighbour = padded[window][:, None]
        weight = torch.exp(-distance / (2 * spatial**2) - (neighbour - image) ** 2 / (2 * range_**2))
        total, weights = total + weight * neighbour, weights + weight
    return total / weights


def _centre(padded: Tensor, margin: int) -> Tensor:
    return padded[:, margin : padded.shape[1] - margin, margin : padded.shape[2] - margin]


def window_sums(padded: Tensor, a: Tensor, b: Tensor, radius: int, stride: int, sums: Tensor) -> None:
    centre = _centre(padded, radius * stride)
    sums.zero_()
    for window, distance in _taps(a.shape[1], a.shape[2], radius, stride):
        delta = padded[window] - centre
        weight = torch.exp(-a * distance - b * delta**2)
        pull = weight * delta
        terms = weight, pull, weight * distance, pull * distance, pull * delta, pull * delta**2
        sums += torch.stack(terms[: len(sums)])


def neighbour_gradient(padded: Tensor, terms: Tensor, radius: int, stride: int, gradient: Tensor) -> None:
    centre, a, b, shift, share = terms
    gradient.zero_()
    for window, distance in _taps(a.shape[1], a.shape[2], radius, stride):
        delta = padded[window] - centre
        weight = torch.exp(-a * distance - b * delta**2)
        gradient[window] += share * (weight - 2 * (weight * b * delta) * (delta - shift))
