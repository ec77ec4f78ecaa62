import pytest
import torch

from dotmo.sift import cpu_kernels, keep
from dotmo.sift.describe import frames_of, vote
from dotmo.sift.detect import best_voxels
from dotmo.sift.space import ScaleSpace, sigma_at


def blob(x, y, sigma):
    rows, columns = torch.meshgrid(torch.arange(128.0), torch.arange(128.0), indexing="ij")
    return torch.exp(-((columns - x) ** 2 + (rows - y) ** 2) / (2 * sigma**2))


@pytest.mark.parametrize("sigma", [1.8, 2.5, 3.4, 5.6, 11.0])
def test_a_blob_is_one_keypoint_of_its_size(sigma, extract):
    found = extract(0.4 * blob(60.3, 63.6, sigma))[1].keypoints
    bright = found.chances[0] * (found.signs[0] < 0)
    best, step = bright.argmax(), 2 ** (1 / 3)
    assert bright.sum().item() == pytest.approx(1, abs=0.1)
    assert found.positions[0, best].tolist() == pytest.approx([60.3, 63.6], abs=0.03 * sigma)
    assert sigma_at(found.levels[0, best]).item() == pytest.approx(sigma / step**0.5, rel=0.05)
    assert found.log_responses[0, best].exp().item() == pytest.approx(0.4 * (step - 1) / (step + 1), rel=0.05)


def test_the_count_falls_as_two_blobs_merge(extract):
    def count(gap):
        found = extract(0.4 * (blob(64 - gap / 2, 64, 2) + blob(64 + gap / 2, 64, 2)))[1].keypoints
        return found.chances[(found.signs < 0) & (found.levels < 7)].sum().item()

    assert [count(gap) for gap in (1, 12)] == pytest.approx([1, 2], abs=0.15)


@pytest.mark.parametrize("per_level", [0.0, 1.0])
def test_the_kernel_finds_the_voxels_that_torch_finds(per_level, picture):
    dog = ScaleSpace(torch.from_numpy(picture)[None, None, :101, :143] / 255, 2).octaves[0].planes.diff(dim=1)
    for count in (100, 5000):
        arguments = [sigma_at(level) for level in range(8)], 0.004, 1.0, per_level, count
        fast = set(cpu_kernels.best_voxels(dog, *arguments)[0].tolist())
        plain = set(best_voxels(dog.double(), *arguments)[0].tolist())
        assert len(fast) >= 100 and len(fast ^ plain) <= 0.005 * len(fast)


@pytest.mark.parametrize("step", ["orient", "describe"])
def test_the_kernel_votes_as_float64_does_with_the_same_gradients(step, picture, extract):
    # Some keypoints hang over the border, and they lie on every octave.
    positions, levels, angles = 70 * torch.rand(1, 60, 2), 1 + 11 * torch.rand(1, 60), 7 * torch.rand(1, 60)
    used, results = torch.rand(1, 60) < 0.8, []
    for dtype in (torch.float32, torch.float64):
        image = (torch.from_numpy(picture[100:171, 100:183]).to(dtype) / 255).requires_grad_()
        sift, features = extract(image)
        frames = frames_of(positions, levels, angles).to(dtype).requires_grad_()
        votes = getattr(sift, step).histograms(features.space, frames, levels, used)
        upstream = torch.randn(votes.shape, generator=torch.Generator().manual_seed(0)).to(dtype)
        results.append([votes, *torch.autograd.grad(votes, (image, frames), upstream)])
    for fast, plain in zip(*results):
        assert (fast - plain).norm() < 0.005 * plain.norm()


def test_votes_pass_gradcheck():
    image = (torch.rand(1, 1, 14, 15, dtype=torch.float64) * 50).requires_grad_()
    levels, turns = torch.tensor([[1.2, 2.0]]), torch.tensor([[0.1, 0.7]])
    frames = frames_of(4 + 6 * torch.rand(1, 2, 2), levels, turns).double().requires_grad_()
    grid, pooling = torch.randn(5, 2).double(), torch.rand(5, 2).double()

    def votes(image, frames):
        space = ScaleSpace(image, 2)
        return vote(space, space.planes_at(levels), frames, turns, grid, pooling, 8)

    assert torch.autograd.gradcheck(votes, (image, frames), fast_mode=True)


def test_the_strongest_stay_and_every_direction_takes_a_place():
    responses, places = torch.tensor([[-1.0, -4, -2, -3, -5]]), torch.tensor([[2.0, 1, 1, 1, 1]])
    kept = keep.among_strongest(responses, places, torch.tensor([[3.5]]), 1e-4)
    assert kept[0].tolist() == pytest.approx([1, 0, 1, 0.5, 0], abs=0.01)
    assert keep.among_strongest(responses, places, torch.tensor([[99.0]]), 0.08)[0].round().tolist() == [1, 0, 1, 0, 0]


def test_whole_levels_stay_from_the_coarsest_until_past_the_budget():
    levels, chances = torch.tensor([[3.0] * 50 + [2.0] * 800 + [1.0] * 50]), torch.ones(1, 900, requires_grad=True)
    stays = keep.among_coarsest(levels, chances, torch.tensor([[220.0]]), 12)
    assert stays[0, [0, 100, 850]].tolist() == pytest.approx([1, 1, 0], abs=0.03)
    cost = torch.autograd.grad(stays[0, 100], chances)[0][0]
    assert cost[0] < 0 and cost[100] == cost[850] == 0  # Only a coarser keypoint can push one out.
