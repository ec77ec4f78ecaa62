import torch
import torch.nn.functional as F

import dotmo
from dotmo.filters import blur
from dotmo.operators.crop_resampling import CropResampler


def test_crop_resampler_each_scale_equals_antialiased_interpolation():
    crops = torch.rand(3, 1, 64, 64)
    sides = [64, 48, 36]
    resampler = CropResampler(torch.tensor(sides)[:, None] / 64, 64)
    for side, crop, small, large in zip(sides, crops, resampler.downsample(crops), resampler.upsample(crops)):
        expected_small = F.interpolate(crop[None], side, mode="bicubic", antialias=True)[0]
        expected_large = F.interpolate(crop[None, :, :side, :side], 64, mode="bicubic", antialias=True)[0]
        torch.testing.assert_close(small[:, :side, :side], expected_small, atol=1e-4, rtol=0)
        torch.testing.assert_close(large[:, :60, :60], expected_large[:, :60, :60], atol=1e-4, rtol=0)


def test_map_crops_above_working_size_equals_mapping_the_image():
    image = blur(torch.randn(1, 1, 256, 256), 1.0).exp()
    operator = dotmo.load("pyramid", [f"working_megapixels={128**2 / 1e6}"])
    whole = operator.map_relative(image)[..., 48:-48, 48:-48]
    as_crop = operator.map_crops(image, torch.tensor([[256.0**2]]))[..., 48:-48, 48:-48]
    at_full_size = dotmo.load("pyramid").map_crops(image, torch.tensor([[256.0**2]]))[..., 48:-48, 48:-48]
    assert (as_crop - whole).abs().mean() < 0.05 * (at_full_size - whole).abs().mean()
