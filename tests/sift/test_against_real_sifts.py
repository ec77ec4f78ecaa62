"""With next to no softness, it is the SIFT that others ship."""

import cv2
import kornia.feature
import numpy as np
import pytest
import torch

from dotmo.sift.describe import frames_of
from dotmo.training.validation import select_reported_keypoints


def by_opencv(picture):
    keys, descriptors = cv2.SIFT_create().detectAndCompute(picture, None)
    return np.array([(k.pt[0] - 0.25, k.pt[1] - 0.25, k.size / 2, np.radians(k.angle)) for k in keys]), descriptors


def levels_of(table):
    return 3 * np.log2(table[:, 2] / 0.8)


@pytest.mark.parametrize("consumer", ["opencv", "colmap"])
def test_keypoints_directions_and_descriptors(consumer, picture, extract, by_pycolmap):
    table, descriptors = (by_opencv if consumer == "opencv" else by_pycolmap)(picture)
    sift, features = extract(torch.from_numpy(picture) / 255, consumer, 0.05, keypoints=10**5)
    found, sure = features.keypoints, features.stock[0] > 0.5
    real = torch.tensor(np.c_[table[:, :2], levels_of(table)]).float()
    gaps = torch.cdist(real, torch.stack([found.x[0], found.y[0], found.levels[0]], 1)[sure])
    closest, nearest = gaps.min(1)
    assert len(real) > 1000 and closest.median() < 0.15
    assert (closest < 1).float().mean() > 0.8 and (gaps.amin(0) < 1).float().mean() > 0.7
    bins = (torch.tensor(np.degrees(table[:, 3]) / 10).round().long()[:, None] + torch.arange(-1, 2)) % 36
    assert features.directions[0, sure][nearest].gather(1, bins).sum(1)[closest < 1].mean() > 0.85

    frames = frames_of(real[None, :, :2], real[None, :, 2], torch.tensor(table[None, :, 3]).float())
    ours = sift.describe(features.space, frames, real[None, :, 2], torch.ones(1, len(real), dtype=torch.bool))[0]
    in_lowes_order = ours.view(-1, 8, 16)[:, -torch.arange(8)].mT.flatten(1)
    cosines = torch.cosine_similarity(in_lowes_order, torch.tensor(descriptors).float())
    assert cosines.median() > 0.97


def test_descriptors_against_kornia(picture, extract):
    sift, features = extract(torch.from_numpy(picture) / 255)
    positions, levels = 40 + 200 * torch.rand(1, 200, 2), torch.full((1, 200), 3.0)
    frames = frames_of(positions, levels, 6 * torch.rand(1, 200))
    ours = sift.describe(features.space, frames, levels, levels > 0)[0]
    lafs = torch.cat([6 * frames[..., :2], frames[..., 2:]], 3)
    patches = kornia.feature.extract_patches_simple(features.space.octaves[0].planes[:, 3:4], lafs, 41)[0]
    assert torch.cosine_similarity(ours, kornia.feature.SIFTDescriptor(41, rootsift=False)(patches)).median() > 0.96


@pytest.mark.parametrize("most", [320, 850])
def test_both_of_our_versions_of_the_cap_keep_the_levels_that_colmap_keeps(most, picture, extract, by_pycolmap):
    sift, features = extract(torch.from_numpy(picture) / 255, "colmap", keypoints=most)
    real = np.unique(by_pycolmap(picture, most)[0][:, :3], axis=0)
    keys = cv2.SIFT_create(contrastThreshold=0.002).detect(picture)
    imitated = np.unique(
        [(*k.pt, k.size / 2) for k, kept in zip(keys, select_reported_keypoints(keys, sift.consumer)) if kept], axis=0
    )
    assert len(real) > most and np.median(levels_of(imitated)) == pytest.approx(np.median(levels_of(real)), abs=0.3)
    assert [len(imitated), features.stock.sum().item()] == pytest.approx([len(real)] * 2, rel=0.25)
