"""Sensor values with a black level that no tag declares."""

import cv2
import numpy as np
import pytest
import torch

import dotmo
from dotmo.io.arrays import make_linear_batch
from dotmo.io.read import read_image

SHIFT = np.array([37, 23])


@pytest.fixture(scope="module")
def dark_views(street):
    """Two shifted views with a signal of about 30 codes, read noise, and black level 256."""
    signal = 30 * (street / np.percentile(street, 99)).clip(0, 2)
    generator = np.random.default_rng(0)
    views = [signal[: -SHIFT[1], : -SHIFT[0]], signal[SHIFT[1] :, SHIFT[0] :]]
    return [generator.normal(256 + view, 1).round().astype(np.uint16) for view in views]


def count_correct_matches(images):
    features = [cv2.SIFT_create().detectAndCompute(dotmo.tone_map(image), None) for image in images]
    (keypoints0, descriptors0), (keypoints1, descriptors1) = features
    matches = cv2.BFMatcher(crossCheck=True).match(descriptors0, descriptors1)
    shifts = [np.subtract(keypoints0[match.queryIdx].pt, keypoints1[match.trainIdx].pt) for match in matches]
    return sum(np.linalg.norm(shift - SHIFT) < 2 for shift in shifts)


def test_tone_map_rgb_with_black_level_keeps_matches(dark_views, save):
    paths = [save(f"{index}.tif", view) for index, view in enumerate(dark_views)]
    expected = count_correct_matches([view.astype(np.float32) - 256 for view in dark_views])
    assert count_correct_matches(paths) > 0.5 * expected > 50


@pytest.mark.parametrize(("name", "dtype"), [("a.tif", np.uint16), ("a.ppm", np.uint16), ("a.tif", np.float32)])
def test_read_image_per_channel_black_levels_are_subtracted(name, dtype, save):
    ramp = np.tile(np.arange(100), (8, 1))[..., None]
    image = read_image(save(name, (ramp + np.array([512, 256, 400])).astype(dtype)))
    np.testing.assert_allclose(image.pixels, image.pixels[..., [1, 1, 1]], rtol=1e-4)
    assert image.pixels.max() > 15 * image.pixels.min() > 0
    assert "black level" in image.assumption


def test_read_image_low_contrast_color_exr_is_unchanged(dark_views, save):
    values = dark_views[0].astype(np.float32)
    np.testing.assert_array_equal(read_image(save("a.exr", values)).pixels, values)


def test_read_image_constant_color_is_unchanged(save):
    codes = np.full((8, 8, 3), [300, 400, 500], np.uint16)
    np.testing.assert_allclose(read_image(save("a.tif", codes)).pixels, codes / 65535, rtol=1e-6)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_make_linear_batch_integer_array_equals_file(convert, dark_views, save):
    codes = dark_views[0]
    torch.testing.assert_close(
        make_linear_batch(convert(codes)), make_linear_batch(save("a.tif", codes)), atol=0, rtol=1e-4
    )
    assert make_linear_batch(convert(codes), encoding="linear").min() == pytest.approx(codes.min() / 65535)
