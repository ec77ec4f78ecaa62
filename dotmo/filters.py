"""Padding, blurring and resizing of (B, C, H, W) tensors. All commute with flips and quarter turns."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dotmo import cpu, cuda


@contextmanager
def full_precision() -> Iterator[None]:
    """Mixed precision is for a network's layers only."""
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield


def mirror_pad(image: Tensor, margin: int, repeat_edge: bool = False) -> Tensor:
    """Reflect as often as it takes, so that the margin may exceed the image."""
    if not repeat_edge and margin < min(image.shape[-2:]):
        return F.pad(image, [margin] * 4, mode="reflect")
    for dim in (-2, -1):
        size = image.shape[dim]
        period = max(2 * size - 2 * (not repeat_edge), 1)
        index = torch.arange(-margin, size + margin, device=image.device) % period
        image = image.index_select(dim, torch.where(index < size, index, period - repeat_edge - index))
    return image


def blur_radius(sigma: float) -> int:
    return math.ceil(3.5 * sigma)


def _taps(sigma: float, like: Tensor) -> Tensor:
    offsets = torch.arange(-blur_radius(sigma), blur_radius(sigma) + 1, device=like.device, dtype=like.dtype)
    return torch.softmax(-0.5 * (offsets / sigma) ** 2, 0)


@lru_cache(256)
def cpu_taps(sigma: float) -> Any:
    return _taps(sigma, torch.empty(0, device="cpu", dtype=torch.float32)).numpy()


def blur_with_torch(image: Tensor, sigma: float) -> Tensor:
    radius, weights = blur_radius(sigma), _taps(sigma, image)
    # Two channels make the convolution depthwise, which CUDA runs in float32, not in coarser TF32.
    planes = mirror_pad(image, radius, repeat_edge=True).flatten(0, 1)[None]
    planes = planes.expand(-1, max(2, planes.shape[1]), -1, -1)
    count = planes.shape[1]
    for shape in ((1, 1, 1, -1), (1, 1, -1, 1)):
        with full_precision():
            planes = F.conv2d(planes, weights.view(shape).expand(count, -1, -1, -1), groups=count)
    return planes[0, : image.shape[0] * image.shape[1]].reshape(image.shape).contiguous()


def _fastest_blur(image: Tensor, sigma: float) -> Tensor:
    image = image.detach().contiguous()
    # The back ends load late, so that operators without a blur start sooner.
    if cuda.takes(image):
        from dotmo.cuda.blur import blur_planes

        return blur_planes(image, sigma, blur_radius(sigma))
    if image.is_cpu and image.dtype == torch.float32:
        from dotmo.cpu.blur import filter_planes

        return torch.from_numpy(filter_planes(image.flatten(0, -3).numpy(), cpu_taps(sigma))).view(image.shape)
    return blur_with_torch(image, sigma)


def _remember_sigma(ctx: Any, inputs: tuple[Tensor, float], output: Tensor) -> None:
    ctx.sigma = inputs[1]


torch.library.define("dotmo::blur", "(Tensor image, float sigma) -> Tensor")
torch.library.impl("dotmo::blur", "default", _fastest_blur)
torch.library.register_fake("dotmo::blur", lambda image, sigma: image.new_empty(image.shape))
# With the edge pixel repeated, the blur is a symmetric matrix and so its own adjoint.
torch.library.register_autograd(
    "dotmo::blur", lambda ctx, grad: (blur(grad, ctx.sigma), None), setup_context=_remember_sigma
)


def blur(image: Tensor, sigma: float) -> Tensor:
    if sigma <= 0:
        return image
    # On small planes, the way through torch's dispatcher takes longer than the blur.
    direct = cpu.takes(image) and not image.requires_grad
    return (_fastest_blur if direct else torch.ops.dotmo.blur)(image, sigma)


def blur_stack(image: Tensor, sigmas: tuple[float, ...]) -> list[Tensor]:
    """The image blurred by each of the rising sigmas, each from the one before."""
    stack = [image]
    for finer, coarser in zip((0.0, *sigmas), sigmas):
        stack.append(blur(stack[-1], math.sqrt(coarser**2 - finer**2)))
    return stack[1:]


def resize(image: Tensor, size: tuple[int, ...]) -> Tensor:
    return F.interpolate(image, size=size, mode="bilinear")


def enlarge(image: Tensor, size: tuple[int, ...]) -> Tensor:
    """Sharper than `resize`."""
    return F.interpolate(image, size=size, mode="bicubic", antialias=True)


def shrink_to(image: Tensor, pixels: float, mode: str = "bilinear") -> Tensor:
    """An image of no more `pixels` stays as it is."""
    scale = math.sqrt(pixels / math.prod(image.shape[-2:]))
    size = [math.ceil(side * scale) for side in image.shape[-2:]]
    return F.interpolate(image, size=size, mode=mode, antialias=True) if scale < 1 else image


def halve(image: Tensor) -> Tensor:
    return resize(image, tuple((side + 1) // 2 for side in image.shape[-2:]))


def half_tanh(values: Tensor) -> Tensor:
    """tanh(x / 2), by way of a function that is ten times faster on the CPU."""
    return values.sigmoid().mul(2).sub_(1)


def central_differences(image: Tensor) -> tuple[Tensor, Tensor]:
    padded = F.pad(image, [1] * 4, mode="replicate")
    return (padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]) / 2, (padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]) / 2
