"""Masks, orientation and pair order in feature extraction and matching."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from dotmo.api import load
from dotmo.io.read import linearize
from dotmo.io.write import write_image
from dotmo.sfm.inputs import ReconstructionInputs
from dotmo.sfm.masks import read_mask

EXPECTED_MASK = np.arange(12).reshape(3, 4) % 3 > 0


def prepare_images(operator=None, masks=None):
    return ReconstructionInputs(Path("images"), Path("out"), masks).prepare_images(operator, torch.device("cpu"), print)


@pytest.mark.parametrize(
    "pixels",
    [
        np.uint8(255 * EXPECTED_MASK),
        np.uint8(EXPECTED_MASK),
        np.uint16(EXPECTED_MASK),
        np.uint8(EXPECTED_MASK[..., None] * [0, 0, 1]),
        np.uint8(np.dstack([np.full((3, 4, 3), 255), EXPECTED_MASK])),
        np.uint8(np.dstack([np.zeros((3, 4)), 255 * EXPECTED_MASK])),
        np.uint8(np.dstack([EXPECTED_MASK, np.full((3, 4), 255)])),
    ],
    ids=["8-bit", "8-bit ones", "16-bit ones", "blue ones", "white with alpha", "black with alpha", "opaque alpha"],
)
def test_read_mask_any_encoding_returns_visible_pixels(pixels):
    Image.fromarray(pixels).save("mask.png")
    assert np.array_equal(read_mask(Path("mask.png")), EXPECTED_MASK)


@pytest.mark.parametrize("has_mask_file", [False, True])
def test_extract_transparent_pixels_get_no_keypoints(call_helper, scene, save, has_mask_file):
    alpha = np.full((180, 240), 255, np.uint8)
    alpha[:, :100] = 0
    mask = np.ones((180, 240), np.uint16)
    mask[:60] = 0
    Image.fromarray(mask).save("mask.png")
    write_image(Path("images/opaque.png"), scene.render_view(0))
    Image.fromarray(np.dstack([scene.render_view(0), alpha])).save("images/cutout.png")
    save("images/hdr.exr", np.dstack([linearize(scene.render_view(0)), np.float32(alpha > 0)]), ("R", "G", "B", "A"))
    images = prepare_images(load("bandpass"), Path("mask.png") if has_mask_file else None)
    assert list(images.mapped.mask_paths.values()) == list(images.original.mask_paths.values())
    keypoints, _ = call_helper("extract_and_match", "sift", images.original)
    for name, expected_left in {"opaque.png": 0, "cutout.png": 100, "hdr.jpg": 100}.items():
        margins = keypoints[name].min(axis=0) - [expected_left, 60 * has_mask_file]
        assert ((margins >= 0) & (margins < 10)).all(), name


def test_match_sequential_unpadded_numbers_pairs_consecutive_frames(call_helper, scene):
    names = [f"my frame{index}.png" for index in range(1, 13)]
    for name in names:
        write_image(Path("images", name), scene.render_view(0)[:64, :64])
    _, pairs = call_helper("extract_and_match", "sift", prepare_images().original)
    assert pairs == {frozenset(pair) for offset in (1, 2, 4, 8) for pair in zip(names, names[offset:])}


@pytest.mark.slow
def test_extract_aliked_exif_orientation_gives_upright_keypoints(call_helper, scene, aliked_weights):
    upright = scene.render_view(0)[:64, :96]
    # By EXIF orientation: the stored pixels, and the upright position of the stored point (x, y).
    cases = {
        1: (upright, lambda x, y: (x, y)),
        3: (upright[::-1, ::-1], lambda x, y: (96 - x, 64 - y)),
        6: (np.rot90(upright), lambda x, y: (96 - y, x)),
        8: (np.rot90(upright, -1), lambda x, y: (y, 64 - x)),
    }
    names = ["8.png", "9.png", "10.png", "11.png"]
    for name, (orientation, (pixels, _)) in zip(names, cases.items()):
        write_image(Path("images", name), np.ascontiguousarray(pixels), {"Orientation": orientation})
    keypoints, pairs = call_helper("extract_and_match", "aliked", prepare_images().original, aliked_weights)
    assert len(keypoints[names[0]]) > 10
    for name, (_, to_upright) in zip(names, cases.values()):
        assert np.column_stack(to_upright(*keypoints[name].T)) == pytest.approx(keypoints[names[0]], abs=1e-3)
    assert pairs >= set(map(frozenset, pairwise(names)))
    assert frozenset(["8.png", "11.png"]) not in pairs
