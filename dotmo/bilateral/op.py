"""The op: checks, padding, the choice of back end, and the gradients.

With a = 1/2s², b = 1/2r², Δ = I(y) − I(x) and w = exp(−a d² − b Δ²), a back end provides
- `window_sums`: Σw and ΣwΔ and, when gradients are wanted, Σwd², Σwd²Δ, ΣwΔ² and ΣwΔ³;
- `neighbour_gradient`: what each pixel receives from the windows that contain it.
"""

import importlib
import math
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from dotmo import cuda
from dotmo.errors import InputError, check_integer_range
from dotmo.filters import mirror_pad

SMALLEST_SIGMA = 1e-6


def _backend(image: Tensor) -> ModuleType:
    other = "cpu_kernel" if image.is_cpu and image.dtype == torch.float32 else "reference"
    return importlib.import_module(f"dotmo.bilateral.{'triton_kernel' if cuda.takes(image) else other}")


def _empty_sums(padded: Tensor, a: Tensor, b: Tensor, radius: int, stride: int, moments: bool) -> Tensor:
    return a.new_empty((6 if moments else 2, *a.shape))


def _window_sums(padded: Tensor, a: Tensor, b: Tensor, radius: int, stride: int, moments: bool) -> Tensor:
    sums = _empty_sums(padded, a, b, radius, stride, moments)
    _backend(padded).window_sums(*(each.detach().contiguous() for each in (padded, a, b)), radius, stride, sums)
    return sums


def _neighbour_gradient(padded: Tensor, terms: Tensor, radius: int, stride: int) -> Tensor:
    gradient = padded.new_empty(padded.shape)
    _backend(padded).neighbour_gradient(
        padded.detach().contiguous(), terms.detach().contiguous(), radius, stride, gradient
    )
    return gradient


torch.library.define(
    "dotmo::window_sums",
    "(Tensor padded, Tensor a, Tensor b, int radius, int stride, bool moments) -> Tensor",
)
torch.library.impl("dotmo::window_sums", "default", _window_sums)
torch.library.register_fake("dotmo::window_sums", _empty_sums)
torch.library.define("dotmo::neighbour_gradient", "(Tensor padded, Tensor terms, int radius, int stride) -> Tensor")
torch.library.impl("dotmo::neighbour_gradient", "default", _neighbour_gradient)
torch.library.register_fake("dotmo::neighbour_gradient", lambda padded, *_: padded.new_empty(padded.shape))


class _Shift(torch.autograd.Function):
    """L − I, the weighted mean of Δ, for the pixels inside a padded (N, H, W) image."""

    @staticmethod
    def forward(ctx: Any, padded: Tensor, a: Tensor, b: Tensor, radius: int, stride: int) -> Tensor:
        sums = torch.ops.dotmo.window_sums(padded, a, b, radius, stride, any(ctx.needs_input_grad))
        ctx.save_for_backward(padded, a, b, sums)
        ctx.window = radius, stride
        return sums[1] / sums[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        padded, a, b, sums = ctx.saved_tensors
        shift, distance, distance_delta, square, cube = sums[1:] / sums[0]
        grad_padded = None
        if ctx.needs_input_grad[0]:
            margin = ctx.window[0] * ctx.window[1]
            inside = (slice(None), slice(margin, margin + a.shape[1]), slice(margin, margin + a.shape[2]))
            terms = torch.stack([padded[inside], a, b, shift, grad / sums[0]])
            grad_padded = torch.ops.dotmo.neighbour_gradient(padded, terms, *ctx.window)
            grad_padded[inside] += grad * (2 * b * (square - shift**2) - 1)
        return (
            grad_padded,
            grad * (shift * distance - distance_delta),
            grad * (shift * square - cube),
            None,
            None,
        )


def bilateral_filter(
    image: Tensor,
    spatial: Tensor | float,
    range_: Tensor | float,
    radius: int,
    stride: int = 1,
    pad: bool = True,
) -> Tensor:
    """Filter each channel of (B, C, H, W) with sigmas that broadcast to the output.

    The window has (2·radius + 1)² taps, `stride` pixels apart; stride 1 is exact. Borders are
    mirrored, or with `pad=False` cut off. Differentiable once in the image and in both sigmas.
    """
    check_integer_range(0, 4096, radius=radius)
    check_integer_range(1, 4096, stride=stride)
    margin = radius * stride
    if image.ndim != 4 or not image.is_floating_point() or min(image.shape[-2:]) <= 2 * margin * (not pad):
        raise InputError(f"expected floats of shape (B, C, H, W) with pixels to filter, got {tuple(image.shape)}")
    work = image.to(torch.promote_types(image.dtype, torch.float32))
    padded = mirror_pad(work, margin) if pad else work
    centre = padded[..., margin : padded.shape[-2] - margin, margin : padded.shape[-1] - margin]

    def coefficient(sigma: Tensor | float) -> Tensor:
        sigma = sigma.to(work.dtype) if isinstance(sigma, Tensor) else work.new_full((), sigma)
        if sigma.ndim > 4 or any(n not in (1, m) for n, m in zip(sigma.shape[::-1], centre.shape[::-1])):
            raise InputError(f"sigmas of shape {tuple(sigma.shape)} do not fit {tuple(centre.shape)}")
        return (0.5 / sigma.clamp_min(SMALLEST_SIGMA).square()).expand(centre.shape).flatten(0, 1)

    shift = _Shift.apply(padded.flatten(0, 1), coefficient(spatial), coefficient(range_), radius, stride)
    return (centre + shift.view(centre.shape)).to(image.dtype)


def sparse_window(sigma: float) -> tuple[int, int]:
    """Radius and stride that reach 3 sigma with at most 19×19 taps, whatever the spatial sigma."""
    stride = max(1, math.ceil(sigma / 3))
    return math.ceil(3 * sigma / stride), stride
