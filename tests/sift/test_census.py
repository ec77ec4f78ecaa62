import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import dotmo
from dotmo.sift.census import best_contrast, census
from dotmo.sift.peaks import STEPS, tally, tally_with_torch


def as_batch(picture):
    return torch.from_numpy(picture)[None, None] / 255


def from_level(picture, level):
    return census(as_batch(picture))[0, 0, level - 1 :].sum().item()


def faint(limit=0):
    """At the default's own gain, the street has hardly a weak keypoint to lose."""
    return dotmo.load("pyramid", ["gain=0.4", f"keypoint_limit={limit}"])


@pytest.fixture(scope="module")
def limit(street):
    """One that the keypoints from level 4 on just exceed."""
    return round(0.93 * from_level(dotmo.tone_map(street, faint()), 4))


def places(table):
    return np.unique(table[:, :3], axis=0)


def tallied(count, stack, threshold):
    counts = torch.zeros(len(stack[0]), len(stack) - 3, STEPS + 1)
    count(stack, threshold, counts)
    return counts


@pytest.mark.parametrize("count", [tally, tally_with_torch])
@pytest.mark.parametrize(("beside", "spare"), [(0.0, 134), (0.05, 137), (-0.29, None)])
def test_one_peak_worked_out_on_paper(count, beside, spare):
    # Alone, 0.3 can lose a third against 0.2: 133.3 steps. Two neighbours along x of 0.1 + 2 × `beside` and 0.1
    # refine it by 0.1² / (8 × 0.3) if they differ, and a ridge is no keypoint.
    dog = torch.zeros(3, 5, 5)
    dog[1, 2, 1:4] = torch.tensor([0.1 + 2 * beside, 0.3, 0.1] if spare else [beside, 0.3, beside])
    counts = tallied(count, list(F.pad(dog, [0, 0, 0, 0, 1, 0]).cumsum(0)[:, None, None]), 0.2)
    assert counts.flatten().nonzero().flatten().tolist() == ([spare] if spare else [])


@given(st.sampled_from([6, 8]), st.integers(3, 301), st.integers(3, 203), st.integers(1, 50))
def test_the_kernel_counts_what_torch_counts(levels, rows, columns, seed):
    stack = list(torch.rand(levels, 2, 1, rows, columns, generator=torch.Generator().manual_seed(seed)))
    fast, plain = (tallied(count, stack, 0.7).cumsum(2) for count in (tally, tally_with_torch))
    torch.testing.assert_close(fast, plain, atol=1, rtol=0)  # Rounding can move a keypoint by one step.


def test_it_counts_what_colmap_finds(street, by_pycolmap):
    picture = dotmo.tone_map(street)
    real = (3 * np.log2(places(by_pycolmap(picture)[0])[:, 2] / 0.8)).round()
    for level in (3, 4):
        assert from_level(picture, level) == pytest.approx((real >= level).sum(), rel=0.06)


def test_just_over_its_limit_colmap_gets_another_level(street, limit, by_pycolmap):
    untouched = dotmo.tone_map(street, faint())
    fitted = dotmo.tone_map(street, faint(limit))
    before, after = (places(by_pycolmap(each, limit)[0]) for each in (untouched, fitted))
    assert len(before) < 1.15 * limit < 1.3 * limit < len(after)
    assert 0.6 <= fitted.std() / untouched.std() < 1


def test_pictures_of_a_batch_get_their_own_contrast_and_empty_ones_keep_theirs(street, limit):
    image = as_batch(dotmo.tone_map(street, faint()))
    batch = torch.cat([image, torch.full_like(image, 0.5), 0.7 * image])
    together = best_contrast(batch, limit).flatten().tolist()
    assert together == [best_contrast(each[None], limit).item() for each in batch] and together[1] == 1 > together[0]


def test_contrast_stays_where_opencv_still_finds_keypoints(street):
    image = as_batch(dotmo.tone_map(street))
    contrasts = [best_contrast(image, limit).item() for limit in range(100, 3000, 50)]
    assert 0.6 - 1e-6 <= min(contrasts) < 0.7


def test_a_fixed_level_leaves_the_contrast_alone(street, limit):
    image = torch.from_numpy(street).permute(2, 0, 1)[None]
    fitting, plain = faint(limit), faint()
    assert fitting(image, 0.2).equal(plain(image, 0.2)) and not fitting(image).equal(plain(image))


@pytest.mark.parametrize("size", [(33, 9000), (9000, 33)])
def test_a_strip_is_counted_at_the_size_that_colmap_shrinks_it_to(size, street):
    assert 0.6 <= best_contrast(as_batch(cv2.resize(dotmo.tone_map(street), size)), 100).item() <= 1


def test_nothing_is_read_back_from_the_device():
    assert best_contrast(torch.empty(2, 1, 90, 70, device="meta"), 50).shape == (2, 1, 1, 1)


@pytest.mark.cuda
def test_cuda_finds_the_same_contrast(street, limit):
    image = as_batch(dotmo.tone_map(street, faint()))
    assert best_contrast(image.cuda(), limit).item() == pytest.approx(best_contrast(image, limit).item(), rel=0.005)
