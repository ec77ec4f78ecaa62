"""Mantiuk, Myszkowski and Seidel 2006: scale contrast in visual response space, then solve for the image."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from dotmo.errors import InputError, check_integer_range, check_range
from dotmo.luminance import content_quantile
from dotmo.operators.exposure import Exposure

FLOOR = 1e-4
DISPLAY_DECADES = 2.3


def transducer_steps() -> Tensor:
    """Log10 contrasts one just-noticeable difference apart: the index is the response."""
    steps = [0.0, math.log10(1.01)]
    while steps[-1] < 14:
        steps.append(steps[-1] + 0.0405 * steps[-1] ** 0.6628 + 0.00042435 * steps[-1] ** -0.38072)
    return torch.tensor(steps)


def contrast_pyramid(log: Tensor) -> list[Tensor]:
    """Forward differences as (B, 2, H, W) at every level."""
    levels: list[Tensor] = []
    while not levels or min(log.shape[-2:]) >= 3:
        levels.append(torch.cat([F.pad(log.diff(dim=-1), [0, 1]), F.pad(log.diff(dim=-2), [0, 0, 0, 1])], 1))
        if min(log.shape[-2:]) < 2:
            break
        log = F.avg_pool2d(log, 2)
    return levels


def gather_pyramid(levels: list[Tensor]) -> Tensor:
    """The adjoint of `contrast_pyramid`, with each level weighted by the area of its pixels."""
    total = None
    for level in reversed(levels):
        across, down = level.split(1, 1)
        here = F.pad(across[..., :-1], [1, 0]) - across + F.pad(down[..., :-1, :], [0, 0, 1, 0]) - down
        if total is not None:
            here[..., : 2 * total.shape[-2], : 2 * total.shape[-1]] += F.interpolate(total, scale_factor=2)
        total = here
    return here


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((1, 2, 3), keepdim=True)


def conjugate_gradients(apply: Callable[[Tensor], Tensor], target: Tensor, tolerance: float, iterations: int) -> Tensor:
    """Each image stops on its own residual, so the batch does not change it."""
    solution, residual, direction = torch.zeros_like(target), target, target
    error = _dot(target, target)
    enough = (tolerance**2 * error).clamp_min(1e-12)
    for _ in range(iterations):
        active = error > enough
        if not active.any():
            return solution
        pushed = apply(direction)
        # A converged image may divide 0 by 0, so the denominators are masked too: otherwise its gradient is NaN.
        step = torch.where(active, error / _dot(direction, pushed).where(active, 1), 0)
        solution, residual = solution + step * direction, residual - step * pushed
        previous, error = error, _dot(residual, residual)
        direction = residual + torch.where(active, error / previous.where(active, 1), 0) * direction
    raise InputError(f"mantiuk did not converge in {iterations} steps; raise `iterations` or `tolerance`")


class Mantiuk(Exposure):
    steps: Tensor

    def __init__(self, factor: float, tolerance: float, iterations: int, white_quantile: float, gamma: float) -> None:
        super().__init__(white_quantile, gamma)
        check_range(1e-6, 1, factor=factor, tolerance=tolerance)
        check_integer_range(1, 100_000, iterations=iterations)
        self.factor, self.tolerance, self.iterations = factor, tolerance, iterations
        self.register_buffer("steps", transducer_steps(), persistent=False)

    def _scale_response(self, contrast: Tensor) -> Tensor:
        steps, gaps = self.steps, self.steps.diff()
        below = (torch.bucketize(contrast.abs(), steps, right=True) - 1).clamp_max(len(gaps) - 1)
        response = self.factor * (below + (contrast.abs() - steps[below]) / gaps[below])
        below = response.long().clamp_max(len(gaps) - 1)
        return (steps[below] + (response - below) * gaps[below]).copysign(contrast)

    def compress(self, clipped: Tensor, white: Tensor) -> Tensor:
        wanted = [self._scale_response(level) for level in contrast_pyramid((clipped + FLOOR).log10())]
        # An error counts for less where the contrast is high enough to mask it.
        weights = [1 / (0.038737 * level.abs().clamp_min(1e-3) ** 0.537756) for level in wanted]

        def weighted(levels: list[Tensor]) -> Tensor:
            return gather_pyramid([weight * level for weight, level in zip(weights, levels)])

        log = conjugate_gradients(
            lambda image: weighted(contrast_pyramid(image)), weighted(wanted), self.tolerance, self.iterations
        )
        lit = 10**log * (clipped > 0)
        darkest, brightest = content_quantile(lit, 0.001).log10(), content_quantile(lit, 0.999).log10()
        return 10 ** (DISPLAY_DECADES * (log - brightest) / (brightest - darkest).clamp_min(1e-3))
