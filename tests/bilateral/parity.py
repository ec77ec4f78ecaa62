"""Run as a script, this checks the Triton kernel in Triton's interpreter."""

import torch

from dotmo.bilateral import bilateral_filter, bilateral_reference, op

# shape, radius, stride, spatial sigma, range sigma
CASES = [
    ((2, 1, 13, 19), 3, 1, 2.0, 0.7),
    ((1, 1, 3, 2), 4, 1, 3.0, 1.0),
    ((1, 1, 1, 1), 2, 1, 1.0, 1.0),
    ((1, 1, 7, 531), 2, 3, 4.0, 0.5),
    ((1, 1, 9, 11), 2, 1, 1e-4, 1e4),
    ((1, 1, 9, 11), 2, 1, 1e4, 1e-4),
    ((1, 1, 9, 11), 2, 1, 1e5, 1e5),
    ((1, 1, 9, 11), 2, 1, 0.3, 0.03),
]


def check_against_float64(shape, radius, stride, spatial, range_, device="cpu"):
    torch.manual_seed(0)
    inputs = [torch.randn(shape), spatial * (0.5 + torch.rand(shape)), range_ * (0.5 + torch.rand(shape))]
    upstream = torch.randn(shape)
    results = []
    for function, kind in (
        (bilateral_filter, {"device": device}),
        (bilateral_reference, {"dtype": torch.float64}),
    ):
        leaves = [each.to(**kind).clone().requires_grad_() for each in inputs]
        output = function(*leaves, radius, stride)
        results.append([output, *torch.autograd.grad(output, leaves, upstream.to(output))])
        with torch.no_grad():  # Without gradients the kernels take another path.
            results[-1].append(function(*leaves, radius, stride))
    for got, expected in zip(*results):
        torch.testing.assert_close(got.cpu().double(), expected, rtol=1e-4, atol=2e-5)


if __name__ == "__main__":
    from dotmo.bilateral import triton_kernel

    op._backend = lambda image: triton_kernel
    for case in CASES:
        check_against_float64(*case)
    print(len(CASES), "cases agree")
