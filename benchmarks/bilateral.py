"""The filter beside kornia's and OpenCV's, at 1080p with a 31×31 window."""

import argparse
from functools import partial

import cv2
import torch
from kornia.filters import bilateral_blur
from timing import compare, print_hardware, sample_picture

from dotmo.bilateral import bilateral_filter, sparse_window


def with_gradients(function, *inputs):
    leaves = [each.clone().requires_grad_() for each in inputs]
    return torch.autograd.grad(function(*leaves).sum(), leaves)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    print_hardware(device)
    log = torch.from_numpy(sample_picture(1080, 1920).mean(2) + 0.01).log()
    image = log[None, None].to(device)
    spatial, range_ = 4 + 4 * torch.rand_like(image), 0.5 + torch.rand_like(image)
    ours = partial(bilateral_filter, radius=15)
    kornias = partial(bilateral_blur, kernel_size=31, sigma_color=1.0, sigma_space=(6.0, 6.0))
    # On the CPU, kornia's gradients fit in memory only for a crop.
    part = [each if device == "cuda" else each[..., :256, :256] for each in (image, spatial, range_)]
    size = "×".join(map(str, part[0].shape[2:]))
    results = compare(
        {
            "dotmo, per-pixel sigmas": lambda: ours(image, spatial, range_),
            "OpenCV, scalar sigmas (CPU)": lambda: cv2.bilateralFilter(log.numpy(), 31, 1.0, 6.0),
            "dotmo, with all three gradients": lambda: with_gradients(ours, image, spatial, range_),
            **{
                f"dotmo, sparse taps, sigma {sigma}": partial(
                    bilateral_filter, image, sigma, range_, *sparse_window(sigma)
                )
                for sigma in (4, 8, 16, 32)
            },
        },
        device,
        9,
    )
    results |= compare(
        {
            "kornia, scalar sigmas": lambda: kornias(image),
            f"dotmo with gradients, {size}": lambda: with_gradients(ours, *part),
            f"kornia with gradients, {size}": lambda: with_gradients(kornias, part[0]),
        },
        device,
        3,
    )
    exact, opencv, *_, kornia, our_backward, their_backward = results.values()
    print(f"forward: {kornia[0] / exact[0]:.1f}× kornia's speed, {exact[0] / opencv[0]:.2f}× OpenCV's time")
    speed, memory = (theirs / own for theirs, own in zip(their_backward, our_backward))
    print(f"with gradients: {speed:.0f}× kornia's speed in 1/{memory:.0f} of its memory")


if __name__ == "__main__":
    main()
