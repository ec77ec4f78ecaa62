import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dotmo
from dotmo.config import read_group
from dotmo.cpu.dense import dense, new_rows, pack
from dotmo.operators import fused
from dotmo.operators.registry import build_operator


def both_ways(operator, image):
    """A gradient is only to be had from the plain way."""
    return operator(image), operator(image.clone().requires_grad_()).detach()


@given(st.integers(1, 70), st.integers(1, 40), st.integers(1, 200), st.booleans(), st.booleans())
def test_a_dense_layer_equals_float64(inputs, outputs, width, activate, add):
    layer, values = torch.nn.Linear(inputs, outputs), 4 * torch.randn(inputs, width)
    rows, out = new_rows(inputs, width), new_rows(outputs, width)
    rows[:inputs, :width] = values.numpy()
    out[:outputs, :width] = (earlier := torch.randn(outputs, width)).numpy()
    dense(pack(layer.weight, layer.bias), rows, out, width, activate, add)
    expected = layer.double()(values.double().T).T.detach() + add * earlier
    expected = torch.nn.functional.hardswish(expected) if activate else expected
    np.testing.assert_allclose(out[:outputs, :width], expected, atol=2e-5)


@pytest.mark.parametrize("name", ["cnn", "pyramid"])
@pytest.mark.parametrize("size", [(1, 1), (2, 3), (95, 1), (33, 48), (131, 257), (300, 400)], ids=str)
def test_shipped_models_map_as_in_plain_torch(name, size, street, monkeypatch):
    monkeypatch.setattr(fused, "STRIP_ROWS", 20)
    image = torch.from_numpy(np.stack([street, street[::-1]])[:, : size[0], : size[1]]).permute(0, 3, 1, 2)
    torch.testing.assert_close(*both_ways(dotmo.load(name, ["strength=0.9", "gain=1.2"]), image), atol=2e-4, rtol=0)


@pytest.mark.parametrize(("width", "dilations"), [(1, [1]), (7, [3, 1, 2]), (18, [5])])
def test_any_network_maps_as_in_plain_torch(width, dilations, crop):
    operator = build_operator(read_group("operator", "pyramid") | {"width": width, "dilations": dilations})
    for parameter in operator.requires_grad_(False).parameters():
        parameter.add_(0.05 * torch.randn_like(parameter))
    torch.testing.assert_close(*both_ways(operator, torch.from_numpy(crop).permute(2, 0, 1)[None]), atol=2e-4, rtol=0)


@pytest.mark.parametrize("name", ["cnn", "pyramid"])
def test_maps_are_those_of_plain_torch(name, crop):
    operator = dotmo.load(name, ["strength=0.9"])
    image = torch.from_numpy(crop).permute(2, 0, 1)[None]
    plain = {key: each.detach() for key, each in operator.modulation_maps(image.clone().requires_grad_()).items()}
    assert "gain3" in plain
    torch.testing.assert_close(operator.modulation_maps(image), plain, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("name", "shows"), [("cnn", True), ("pyramid", False)])
def test_the_default_cannot_tell_where_a_flat_picture_ends(name, shows):
    """Or training would read the size of its crops, and learn what fails on whole pictures."""
    maps = dotmo.load(name).modulation_maps(torch.ones(1, 1, 96, 160))
    assert (max(float(each.max() - each.min()) for each in maps.values()) > 0.01) == shows
