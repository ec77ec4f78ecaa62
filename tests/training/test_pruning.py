import pytest
import torch

import dotmo
from dotmo.operators.registry import build_operator
from dotmo.training.objectives.imitation import Imitation
from dotmo.training.objectives.mapped import MappedPairs, map_crop_pairs
from dotmo.training.pruning import prune_channels


def duplicate_channels(operator, copy_count):
    """Return a wider network with the same output: the copies of a channel split its outgoing weights."""
    width = operator.width
    order = torch.cat([torch.arange(width), torch.arange(copy_count)])[torch.randperm(width + copy_count)]
    fractions = 1 / order.bincount()[order]
    weights = {}
    for key, value in operator.state_dict().items():
        layer = key.split(".")[1]
        blocks = {"context": 2, "detail": 0, "embed": int(bool(operator.further_features()))}.get(layer, 1)
        if value.ndim == 2 and blocks:
            input_columns, *hidden = value.split([value.shape[1] - blocks * width, *[width] * blocks], 1)
            value = torch.cat([input_columns, *(block[:, order] * fractions for block in hidden)], 1)
        weights[key] = value[order] if layer in ("embed", "context", "detail", "mix") else value
    wide = build_operator(operator.settings | {"width": width + copy_count})
    wide.load_state_dict(weights)
    return wide.requires_grad_(False)


@pytest.mark.parametrize("name", ["cnn", "pyramid"])
def test_prune_channels_duplicated_channels_restores_the_original_output(name, make_sampler):
    operator = dotmo.load(name)
    sampler = make_sampler(128)
    wide = duplicate_channels(operator, 3)
    expected = map_crop_pairs(operator, sampler[9])
    torch.testing.assert_close(map_crop_pairs(wide, sampler[9]), expected, atol=1e-4, rtol=0)
    pruned = prune_channels(wide, operator.width, [sampler[0], sampler[1]]).requires_grad_(False)
    assert pruned.settings == operator.settings
    torch.testing.assert_close(map_crop_pairs(pruned, sampler[9]), expected, atol=0.01, rtol=0)


def test_imitation_scaled_contrast_gives_proportional_loss(make_sampler):
    batch = make_sampler(128)[0]
    loss = Imitation("bandpass")
    targets = map_crop_pairs(dotmo.load("bandpass"), batch)
    same, tenth, fifth = (
        loss(MappedPairs(batch, [0.5 + gain * (target - 0.5) for target in targets], 1e6, None, 0)).item()
        for gain in (1, 0.9, 1.2)
    )
    assert same < 1e-4 and 0.06 < tenth < 0.12 and fifth == pytest.approx(2 * tenth, rel=1e-3)
