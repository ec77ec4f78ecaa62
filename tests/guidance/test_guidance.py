import pytest
import torch
import torch.nn.functional as F
from kornia.feature import SIFTDescriptor
from sklearn.metrics.pairwise import rbf_kernel

import dotmo
from dotmo.guidance.patch_sift import sift_cells
from dotmo.guidance.rff import RffRegressor
from dotmo.guidance.shape import keypoint_shape, shape_with_torch


def test_patch_sift_equals_kornia_in_value_and_gradient():
    patches, upstream = torch.rand(6, 16, 16, requires_grad=True), torch.randn(6, 128)
    ours = F.normalize(F.normalize(sift_cells(patches)).clamp_max(0.2))
    theirs = SIFTDescriptor(16, rootsift=False)(patches[:, None])
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, patches, upstream) for each in (ours, theirs)), atol=1e-4, rtol=1e-3
    )


def test_random_features_approximate_the_rbf_kernel():
    regressor, points = RffRegressor(5, 8000, 1), torch.randn(30, 5)
    regressor.gamma.fill_(0.2)
    embedded = regressor.embed(points)
    assert abs((embedded @ embedded.T).numpy() - rbf_kernel(points, gamma=0.2)).max() < 0.04


def test_paper_maps_are_blocks_and_repaired_maps_are_smooth(crop):
    image = torch.from_numpy(crop).permute(2, 0, 1)[None]
    blocks = dotmo.load("paper").modulation_maps(image)["theta2"][0, 0]
    assert torch.equal(blocks, blocks[::16, ::16].repeat_interleave(16, 0).repeat_interleave(16, 1))
    repaired = dotmo.load("svr")
    repaired.guidance.regressor.bias.zero_()  # The shipped θ1 lies at its bound here.
    repaired.guidance.regressor.weight.normal_(0, 0.2)
    for name in ("theta1", "theta2"):
        smooth = repaired.modulation_maps(image)[name][0, 0]
        assert smooth.std() > 0.02 * smooth.mean()
        assert smooth.diff().abs().max() <= (smooth.max() - smooth.min()) / 15


@pytest.mark.parametrize("size", [(1, 1), (2, 7), (37, 50)])
def test_the_compiled_shape_measures_equal_float64(size):
    image = torch.rand(2, 1, *size, generator=torch.Generator().manual_seed(0))
    expected = shape_with_torch(image.double(), 1.3, 2.0)
    torch.testing.assert_close(keypoint_shape(image, 1.3, 2.0).double(), expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("angle", [0.3, 0.785, 2.0])
def test_shape_measures_have_no_direction(angle):
    y, x = torch.meshgrid(torch.arange(-20.0, 21), torch.arange(-20.0, 21), indexing="ij")

    def at_centre(angle):
        cos, sin = torch.tensor(angle).cos(), torch.tensor(angle).sin()
        u, v = x * cos + y * sin, y * cos - x * sin
        image = torch.exp(-((u - 2) ** 2) / 60 - (v - 1) ** 2 / 25) + 0.02 * u
        return keypoint_shape(image[None, None], 2.0, 3.0)[0, 20, 20]

    torch.testing.assert_close(at_centre(angle), at_centre(0.0), atol=0.1, rtol=0.05)
