from functools import cache
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import dotmo
from dotmo.config import list_group_options
from dotmo.operators import strips

load = cache(dotmo.load)
every_operator = pytest.mark.parametrize("name", list_group_options("operator"))


def grey(pixels, name):
    return dotmo.tone_map(pixels, load(name), device="cpu").astype(int)


@every_operator
@pytest.mark.parametrize("scale", [1e-12, 37.3, 1e15])
def test_exposure_changes_nothing(name, scale, crop):
    gap = abs(grey(crop * np.float32(scale), name) - grey(crop, name))
    assert (gap > 1).mean() < 0.002 and gap.mean() < 0.1  # Thresholds in CLAHE and Reinhard flip a few pixels.


@every_operator
def test_the_rest_of_the_batch_changes_nothing(name, crop):
    image = torch.from_numpy(crop).permute(2, 0, 1)[None]
    bordered = 1e4 * torch.rand_like(image)
    bordered[..., :9] = 0
    for other in (bordered, 1e4 * torch.rand_like(image)):
        output = load(name)(torch.cat([other, image]))
        assert output.shape == (2, 1, *crop.shape[:2])
        torch.testing.assert_close(output[1:], load(name)(image), atol=1 / 255, rtol=0)


@every_operator
def test_a_black_border_changes_nothing(name, crop):
    framed = np.pad(crop, ((7, 300), (21, 2), (0, 0)))
    assert np.array_equal(grey(framed, name)[7:-300, 21:-2], grey(crop, name))


@every_operator
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, -5, 1e30])
def test_a_bad_pixel_affects_only_its_surroundings(name, value, street):
    spoiled = street.copy()
    spoiled[20, 20] = value
    gap = abs(grey(spoiled, name) - grey(street, name))[:, 200:]
    assert gap.mean() < 0.3 and np.quantile(gap, 0.999) <= (8 if name == "clahe" else 2)  # It magnifies rounding.


@every_operator
@settings(max_examples=15)
@given(arrays(np.float32, array_shapes(min_dims=2, max_dims=2, max_side=24), elements=st.floats(width=32)))
def test_any_float_image_maps_into_the_unit_range(name, pixels):
    output = load(name)(torch.from_numpy(pixels)[None, None])
    assert output.shape[2:] == pixels.shape and ((output >= 0) & (output <= 1)).all()


@every_operator
@pytest.mark.parametrize("value", [0.0, 3.0])
@pytest.mark.parametrize("shape", [(1, 1), (40, 50)])
def test_a_flat_image_stays_flat(name, value, shape):
    output = load(name)(torch.full((1, 1, *shape), value))
    assert output.max() - output.min() < 1e-3


@every_operator
@pytest.mark.cuda
def test_cuda_agrees_with_the_cpu(name, street):
    gap = abs(dotmo.tone_map(street, name, device="cuda") - grey(street, name))
    assert (gap > 1).mean() <= (0.002 if name in ("clahe", "reinhard_local") else 0)


@pytest.mark.parametrize("name", ["bandpass", "btmo", "paper", "svr"])
def test_strips_equal_the_whole(name, street, monkeypatch):
    tall = np.concatenate([street[:, :70]] * 3)
    whole = grey(tall, name)
    monkeypatch.setattr(strips, "STRIP_PIXELS", 1000)
    assert abs(grey(tall, name) - whole).max() <= 1


@pytest.mark.parametrize("name", ["bandpass", "btmo", "paper", "svr", "durand"])
def test_tone_map_column_strips_equal_whole_image(name, street, monkeypatch):
    wide = np.hstack([street[:40]] * 3)
    expected = grey(wide, name)
    monkeypatch.setattr(strips, "STRIP_PIXELS", 1000)
    assert abs(grey(wide, name) - expected).max() <= 1


@pytest.mark.parametrize("name", ["pyramid", "cnn", "svr", "paper", "btmo"])
@pytest.mark.parametrize("shape", [(1, 19_200), (19_200, 1)])
def test_tone_map_thin_image_is_mapped_in_seamless_strips(name, shape, street, monkeypatch):
    image = street[100:148, :, 1].reshape(shape)
    expected = grey(image, name)
    operator = dotmo.load(name)
    monkeypatch.setattr(strips, "STRIP_PIXELS", 2**19)
    monkeypatch.setattr(operator, "map_relative", Mock(wraps=operator.map_relative))
    assert abs(dotmo.tone_map(image, operator, device="cpu").astype(int) - expected).max() <= 1
    assert max(call.args[0].numel() for call in operator.map_relative.call_args_list) <= 2**13 + 2**12


def test_a_nearly_black_background_leaves_the_level_alone(street):
    surroundings = np.random.default_rng(0).uniform(0, 1e-8, (700, 900, 3)).astype(np.float32)
    surroundings[200:500, 200:600] = street
    assert abs(grey(surroundings, "bandpass")[240:460, 240:560] - grey(street, "bandpass")[40:-40, 40:-40]).max() <= 1
