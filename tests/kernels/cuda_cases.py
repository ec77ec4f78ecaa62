"""What the Triton kernels must give. As a script, it runs them on the CPU: interpreted, or compiled and not started."""

import os
import sys
from types import SimpleNamespace

import torch

import dotmo
from dotmo import cuda
from dotmo.data.scenes import SAMPLES, read_relative
from dotmo.filters import blur
from dotmo.guidance.shape import keypoint_shape
from dotmo.luminance import content_level, luminance
from dotmo.sift.census import census
from dotmo.sift.describe import Descriptors, Orientations, frames_of
from dotmo.sift.detect import voxel_chances
from dotmo.sift.space import ScaleSpace, sigma_at


def picture(height, width):
    """Two places of a real scene, as (2, 1, H, W) luminance over its level."""
    whole = torch.from_numpy(read_relative(SAMPLES / "street_1_0" / "0_day.exr")[0])
    return torch.stack([whole[top : top + height, 150 : 150 + width] for top in (100, 160)])[:, None]


def greys(to):
    image = torch.randn(2, 50, 47, 3).permute(0, 3, 1, 2)
    image[0, :, 0, :3] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    return [luminance(to(each)).atan() for each in (image, image.contiguous(), image[:, 1:2, ::2])]


def levels(to):
    """Each as its own result, since they are far apart."""
    image = picture(70, 61).repeat(3, 1, 1, 1) * torch.tensor([1, 1e-20, 1e25, 0, 1, 1]).view(-1, 1, 1, 1)
    image[4, 0, :40] *= 1e-9  # Background.
    image[5, 0, :9], image[5, 0, 9:30] = torch.inf, 0
    return [level for each in (image, image.mT[..., ::2], image[..., :1, :1]) for level in content_level(to(each))]


def blurs(to):
    images = [torch.rand(shape) for shape in [(2, 3, 17, 9), (1, 1, 1, 1), (1, 1, 2, 140), (1, 2, 131, 67)]]
    return [blur(to(image), sigma) for image in images for sigma in (0.6, 3.7, 8.0, 11.0)]


def shapes(to):
    return [keypoint_shape(to(picture(*size) + 0.1).log() / 2, 1.2, 1.8) for size in [(57, 63), (1, 5)]]


def chances(to):
    dog = ScaleSpace(picture(30, 41).tanh(), 2, True).octaves[0].planes.diff(dim=1)
    return [voxel_chances(to(dog), [2 * sigma_at(level) for level in range(5)], 0.004, 1.0)]


def tallies(to):
    return [census(to(picture(35, 41).log().sigmoid()).float())]


def votes(to):
    # Some keypoints hang over the border, and they lie on every octave.
    positions, levels, angles = 40 * torch.rand(2, 6, 2), 1 + 11 * torch.rand(2, 6), 7 * torch.rand(2, 6)
    used, results = torch.rand(2, 6) < 0.8, []
    for step in (Orientations(2.0), Descriptors(True)):
        inputs = image, frames = [
            to(each).requires_grad_() for each in (picture(41, 43), frames_of(positions, levels, angles))
        ]
        found = step.to(image).histograms(ScaleSpace(image, 4, True), frames, to(levels), used.to(image.device))
        results += [found, *torch.autograd.grad(found, inputs, to(torch.randn(found.shape)))]
    return results


def operators(to):
    image = to(picture(37, 45)).float()
    return [dotmo.load(name).to(image.device)(image) - 0.5 for name in ("pyramid", "cnn")]


# Errors are relative, by norm. The tensor cores round to 11 bits, which `blur` alone makes up for.
CASES = {
    greys: 1e-6,
    levels: 3e-5,
    blurs: 5e-6,
    shapes: 2e-3,
    chances: 1e-3,
    tallies: 5e-3,
    votes: 5e-3,
    operators: 3e-3,
}


def check(case, device, compare=True):
    """Against float64 on the CPU; for operators, against the CPU's float32."""
    results = []
    for dtype, where, kernels in ((torch.float64, "cpu", None), (torch.float32, device, device)):
        torch.manual_seed(0)
        before, cuda.KERNEL_DEVICE = cuda.KERNEL_DEVICE, kernels
        try:
            results.append(case(lambda tensor, dtype=dtype, where=where: tensor.to(where, dtype)))
        finally:
            cuda.KERNEL_DEVICE = before
    for expected, found in zip(*results) if compare else ():
        error = (found.cpu() - expected).norm() / expected.norm()
        assert error < CASES[case], f"{case.__name__}, {tuple(found.shape)}: {error}"


def compile_only():
    """Makes every launch build its kernel for an H100, and then do nothing."""
    import triton
    from triton.backends.compiler import GPUTarget

    def build(function, grid):
        return lambda *arguments, **options: function.warmup(*arguments, grid=grid, **options).asm["cubin"]

    target = GPUTarget("cuda", 90, 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(get_current_device=int, get_current_stream=int, get_current_target=lambda: target)
    )
    triton.JITFunction.__getitem__ = build


def mend_interpreter():
    """Triton 3.8's takes a constant times a tensor for a constant, and then refuses it. Its compiler does not."""
    import triton.language as tl

    tl.constexpr.__new__ = lambda kind, value=None: value if isinstance(value, tl.tensor) else object.__new__(kind)


if __name__ == "__main__":
    interpreted = "TRITON_INTERPRET" in os.environ
    (mend_interpreter if interpreted else compile_only)()
    for case in CASES:
        if case.__name__ in sys.argv[1:] or not sys.argv[1:]:
            check(case, "cpu", compare=interpreted)
