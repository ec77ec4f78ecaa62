from dataclasses import replace
from itertools import islice

import cv2
import numpy as np
import pytest
import torch

from dotmo.data.relight import ImageCollection
from dotmo.data.warps import resample
from dotmo.training.pairs.sampler import MOTION
from dotmo.training.pairs.sources import PairSources


def test_pair_sampler_wide_pairs_have_true_homography_scale_and_rotation(make_sampler):
    sampler = make_sampler(192, 1, size_ratios=[2, 4], wide_share=0.7, same_light_share=1.0)
    ratios = []
    for near, far, near_to_far, _, (rotation,), *_ in map(sampler.__getitem__, range(30)):
        corners = torch.tensor([[[0.0, 0], [191, 0], [191, 191], [0, 191], [96, 96]]])
        positions, _, scales, _ = near_to_far.transfer_points(corners, near.size)
        homography = torch.from_numpy(cv2.getPerspectiveTransform(corners[0, :4].numpy(), positions[0, :4].numpy()))
        scale = scales[0, 4]
        near_log, far_log = (np.log(crops.normalized_luminance[0, 0].numpy() + 0.1) for crops in (near, far))
        warped, is_covisible = (
            cv2.warpPerspective(image, homography.numpy(), far_log.shape)
            for image in (cv2.GaussianBlur(near_log, (0, 0), 0.5 / scale.item()), np.uint8(near.valid[0]))
        )
        is_covisible = (is_covisible > 0) & far.valid[0].numpy()
        details = [(image - cv2.blur(image, (9, 9)))[is_covisible] for image in (warped, far_log)]
        assert np.corrcoef(*details)[0, 1] > 0.5
        square = cv2.perspectiveTransform(96 + np.float32([[[0, 0], [1, 0], [0, 1]]]), homography.numpy())[0]
        x_axis, y_axis = ((corner - square[0]) @ [1, 1j] for corner in square[1:])
        assert (x_axis.conjugate() * y_axis).imag == pytest.approx(scale.item() ** 2, rel=0.02)
        assert np.angle(x_axis - 1j * y_axis) == pytest.approx(rotation.item(), abs=0.01)
        ratios.append(1 / scale.item())
    assert min(ratios) < 1.3 and 3.3 < max(ratios) < 4 * np.exp(2 * MOTION.log_scale + MOTION.tilt)


def test_resample_downsampling_does_not_alias():
    stripes = np.tile(np.float32([1, 1, 3]), (300, 100))
    view = resample(stripes, np.diag([0.26, 0.26, 1]), (64, 64))
    assert abs(view.luma[8:-8, 8:-8] - 5 / 3).max() < 0.03


def test_pair_sampler_masked_pixels_are_invalid(scene, make_sampler):
    mask = np.ones(scene.frames[0].shape, np.uint8)
    mask[100:200, 150:250] = 0
    masked_scene = replace(scene, frames=[np.where(mask, frame.clip(0, 3), 1000) for frame in scene.frames], mask=mask)
    for batch in map(make_sampler(sources=PairSources([masked_scene], [1])).__getitem__, range(5)):
        assert all(
            crops.normalized_luminance.max() > 900 and crops.normalized_luminance[:, 0][crops.valid].max() < 6
            for crops in batch[:2]
        )


def test_pair_sampler_blank_areas_have_no_scene_texture(scene, make_sampler):
    squares = np.float32(1 + 9 * (np.indices((300, 400)) // 6 % 2).prod(0))
    batch = make_sampler(
        batch_size=6, sources=PairSources([replace(scene, frames=[squares] * 3)], [1]), blank_share=1.0
    )[0]
    for normalized_luminance, blank in zip(batch.near.normalized_luminance[:, 0].numpy(), batch.near.blank.numpy()):
        contrast = abs(cv2.blur(normalized_luminance, (5, 5)) / cv2.blur(normalized_luminance, (11, 11)) - 1)
        assert 0.05 < blank.mean() < 0.6 and np.median(contrast[blank]) < 0.5 * np.median(contrast[~blank])


@pytest.mark.slow
def test_create_loader_workers_and_stride_give_the_indexed_batches(make_sampler):
    sampler = make_sampler(64, augment=0.5)
    for index, batch in zip((3, 5, 7), islice(sampler.create_loader(3, 2, worker_count=2, pin_memory=False), 3)):
        torch.testing.assert_close(batch, sampler[index], atol=0, rtol=0)


def test_apply_random_albedo_aligned_frames_keep_their_lighting_ratio(scene):
    frames = [frame + 0.01 for frame in scene.frames[:2]]
    retextured = ImageCollection(scene.frames).apply_random_albedo(frames, np.random.default_rng(0))
    changes = [np.log(a / b).ravel() for a, b in (frames, retextured)]
    assert np.corrcoef(*changes)[0, 1] > 0.9999
    assert np.corrcoef(np.log(frames[0]).ravel(), np.log(retextured[0]).ravel())[0, 1] < 0.99


@pytest.mark.parametrize("photo", [np.zeros((1, 1)), np.ones((40, 900)), 1e6 * np.eye(50)])
def test_pair_sampler_degenerate_image_gives_finite_crops(photo, scene, make_sampler):
    sources = PairSources([scene], [1], ImageCollection([photo.astype(np.float32)]), 0.5)
    sampler = make_sampler(64, 2, 0.5, sources, same_light_share=0.4, blank_share=0.4)
    for normalized_luminance in (crops.normalized_luminance for index in range(12) for crops in sampler[index][:2]):
        assert (
            normalized_luminance.dtype == torch.float32
            and normalized_luminance.isfinite().all()
            and normalized_luminance.min() >= 0
        )


def test_pair_sampler_survey_pairs_are_large_and_mostly_of_one_scale(make_sampler):
    batch = make_sampler(32, 200, survey_share=0.4, wide_share=1.0, size_ratios=[2, 3], megapixels=[0.3, 1.0])[0]
    is_large = batch.near.source_pixel_count[:, 0] > 2e6
    is_same_scale = batch.near_to_far.values[:, 3].mean((1, 2)) > 0.7
    assert (
        0.3 < is_large.float().mean() < 0.5
        and is_same_scale[is_large].float().mean() > 0.6
        and not is_same_scale[~is_large].any()
    )
