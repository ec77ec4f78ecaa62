import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dotmo.filters import blur, blur_radius, blur_with_torch

SHAPES = [(2, 3, 17, 9), (1, 1, 1, 1), (1, 1, 2, 40), (1, 2, 31, 1)]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("shape", [*SHAPES, (2, 2, 300, 517)])
def test_the_kernels_agree_with_torch(shape, device):
    image = torch.rand(shape)
    torch.testing.assert_close(blur(image.to(device), 2.3).cpu(), blur_with_torch(image, 2.3))


@given(st.integers(1, 40), st.integers(1, 300), st.floats(0.2, 12))
def test_any_plane_is_blurred_as_by_opencv(height, width, sigma):
    image, size = torch.rand(1, 1, width, height).mT, 2 * blur_radius(sigma) + 1
    taps = cv2.getGaussianKernel(size, sigma)
    expected = cv2.sepFilter2D(image[0, 0].double().numpy(), -1, taps, taps, borderType=cv2.BORDER_REFLECT)
    np.testing.assert_allclose(blur(image, sigma)[0, 0], expected, atol=2e-6)


def test_gradcheck():
    image = torch.rand(1, 1, 4, 7, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda each: blur(each, 1.7), image)
