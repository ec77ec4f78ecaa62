import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from kornia.filters import bilateral_blur

from dotmo import InputError
from dotmo.bilateral import bilateral_filter, sparse_window
from dotmo.data.scenes import SAMPLES
from dotmo.filters import blur
from dotmo.io.read import read_image

PARITY = Path(__file__).with_name("parity.py")
parity = runpy.run_path(str(PARITY))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("case", [*parity["CASES"], ((1, 1, 71, 77), 15, 1, 8.0, 1.0)], ids=str)
def test_values_and_gradients_match_float64(case, device):
    parity["check_against_float64"](*case, device)


def test_triton_kernel_matches_float64_in_the_interpreter():
    pytest.importorskip("triton")
    run = subprocess.run(
        [sys.executable, PARITY], env={**os.environ, "TRITON_INTERPRET": "1"}, capture_output=True, text=True
    )
    assert run.stdout == f"{len(parity['CASES'])} cases agree\n", run.stderr


@pytest.mark.parametrize(
    ("name", "extra"), [("sums", {"MOMENTS": False}), ("sums", {"MOMENTS": True}), ("gradient", {})]
)
def test_triton_kernels_compile_for_sm_90(name, extra):
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    from dotmo.bilateral import triton_kernel

    kernel = getattr(triton_kernel, f"{name}_kernel")
    constants = {"RADIUS": 15, "STRIDE": 1, "BLOCK": triton_kernel.BLOCK, **extra}
    integers = ("pixels", "padded_pixels", "height", "width")
    signature = {
        arg: "constexpr" if arg in constants else "i32" if arg in integers else "*fp32" for arg in kernel.arg_names
    }
    compiled = triton.compile(triton.compiler.ASTSource(kernel, signature, constants), GPUTarget("cuda", 90, 32))
    assert compiled.asm["cubin"] and "ex2.approx" in compiled.asm["ptx"]


def test_constant_maps_match_kornia():
    image = torch.rand(2, 1, 40, 53)
    expected = bilateral_blur(image, (11, 11), 0.2, (2.5, 2.5))
    torch.testing.assert_close(bilateral_filter(image, torch.full_like(image, 2.5), 0.2, 5), expected)


def test_gradcheck():
    inputs = [(0.5 + torch.rand(1, 1, 4, 5, dtype=torch.float64)).requires_grad_() for _ in range(3)]
    assert torch.autograd.gradcheck(lambda *each: bilateral_filter(*each, 2), inputs)


def test_backward_keeps_a_few_planes_whatever_the_window():
    image, saved = torch.rand(1, 1, 128, 128, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor.numel()), lambda _: None):
        bilateral_filter(image, 4 + image, image, 15)
    assert sum(saved) < 20 * image.numel()


def test_compiles_as_one_graph():
    image = torch.rand(1, 1, 20, 30, requires_grad=True)

    def function(image):
        return bilateral_filter(blur(image, 1.0), 1 + image, 0.3, 3).square().sum()

    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(*(torch.autograd.grad(each(image), image) for each in (compiled, function)))


def test_non_contiguous_channels_are_filtered_apart():
    image = torch.rand(1, 17, 12, 3).permute(0, 3, 2, 1)
    apart = torch.cat([bilateral_filter(plane.contiguous(), 2.0, 0.3, 3) for plane in image.split(1, 1)], 1)
    assert torch.equal(bilateral_filter(image, 2.0, 0.3, 3), apart)


@given(st.integers(1, 20), st.integers(1, 20), st.floats(0, 1e6), st.floats(0, 1e6), st.floats(1e-6, 1e9))
def test_output_stays_within_the_input(height, width, spatial, range_, scale):
    image = scale * torch.rand(1, 1, height, width)
    output = bilateral_filter(image, spatial, range_, 3)
    assert image.min() - 1e-6 * scale <= output.min() and output.max() <= image.max() + 1e-6 * scale


@pytest.mark.parametrize("sigma", [4, 8, 16])
@pytest.mark.parametrize("frame", sorted(SAMPLES.rglob("*.exr")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_sparse_taps_stay_within_the_stated_error(sigma, frame):
    log = blur(torch.from_numpy(read_image(frame).pixels.mean(2).clip(0) + 0.02).log()[None, None], 1.0)
    radius, stride = sparse_window(sigma)
    error = bilateral_filter(log, sigma, 1.0, radius, stride) - bilateral_filter(log, sigma, 1.0, radius * stride)
    error = error.abs() / sigma
    assert radius <= 9 and error.square().mean().sqrt() < 0.0035
    assert error.quantile(0.999) < 0.04 and error.max() < (0.2 if "night" in frame.name else 0.03)


def test_wrong_shapes_are_named():
    with pytest.raises(InputError, match="do not fit"):
        bilateral_filter(torch.rand(1, 1, 5, 5), torch.ones(4, 4), 1.0, 1)
    with pytest.raises(InputError, match=r"\(B, C, H, W\)"):
        bilateral_filter(torch.rand(5, 5), 1.0, 1.0, 1)
