"""Gradients with respect to the input image, against central differences."""

from functools import cache

import pytest
import torch

import dotmo
from dotmo.config import list_group_options
from dotmo.luminance import content_level, content_quantile

load_operator = cache(dotmo.load)
DIFFERENTIABLE_OPERATORS = [name for name in list_group_options("operator") if name != "clahe"]


def make_image(dtype=torch.float32, size=(24, 32)):
    return torch.randn(1, 1, *size, dtype=dtype).exp()


@pytest.mark.parametrize("statistic", [content_level, lambda image: content_quantile(image, 0.9)])
def test_luminance_statistic_float64_passes_gradcheck(statistic):
    image = torch.cat([make_image(torch.float64, (5, 6)) for _ in range(2)])
    assert torch.equal(statistic(image), statistic(image.clone().requires_grad_()))
    assert torch.autograd.gradcheck(statistic, image.requires_grad_())


@pytest.mark.parametrize("name", DIFFERENTIABLE_OPERATORS)
@pytest.mark.parametrize("border", [0, 3])
def test_forward_without_level_has_zero_exposure_gradient(name, border):
    image = torch.nn.functional.pad(make_image(), [border] * 4)
    log_exposure = torch.zeros((), requires_grad=True)
    output = load_operator(name)(image * log_exposure.exp())
    output.mean().backward()
    assert abs(log_exposure.grad) < 1e-5
    torch.testing.assert_close(output, load_operator(name)(image), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", DIFFERENTIABLE_OPERATORS)
def test_forward_float64_gradient_equals_central_difference(name, monkeypatch):
    operator = dotmo.load(name).double()
    # Operators compute in float32 whatever their output type, which is too coarse for central differences.
    torch.nn.Module._apply(operator, torch.Tensor.double)
    monkeypatch.setattr(torch.Tensor, "float", torch.Tensor.double)
    image = make_image(torch.float64).requires_grad_()
    weights = torch.rand_like(image)
    step = 1e-7 * image.detach() * torch.randn_like(image)
    (gradient,) = torch.autograd.grad(operator(image), image, weights)
    expected = (weights * (operator(image + step) - operator(image - step))).sum() / 2
    torch.testing.assert_close((gradient * step).sum(), expected, atol=0, rtol=1e-4)


@pytest.mark.parametrize("name", DIFFERENTIABLE_OPERATORS)
def test_forward_black_and_non_finite_pixels_have_finite_gradient(name):
    image = make_image()
    image[0, 0, 5, 5:9] = torch.tensor([0, -1, torch.inf, torch.nan])
    batch = torch.cat([image, torch.zeros_like(image), torch.ones_like(image)]).requires_grad_()
    load_operator(name)(batch).sum().backward()
    assert batch.grad.isfinite().all()
    assert batch.grad[0].any()


def test_stream_consecutive_frames_have_independent_graphs():
    stream = dotmo.Stream(load_operator("bandpass"), adaptation=1)
    for _ in range(2):
        log_exposure = torch.zeros((), requires_grad=True)
        stream(make_image() * log_exposure.exp()).mean().backward()
        assert abs(log_exposure.grad) < 1e-5
