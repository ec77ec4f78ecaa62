"""Pinned outputs of the shipped models. After retraining one, write its `dotmo.tone_map(crop, name)` anew."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dotmo
from dotmo.api import WEIGHTS_DIRECTORY

REFERENCE_DIRECTORY = Path(__file__).with_name("reference_outputs")


@pytest.mark.parametrize("name", sorted(path.stem for path in WEIGHTS_DIRECTORY.glob("*.safetensors")))
def test_tone_map_shipped_model_equals_reference_output(name, crop):
    expected = np.array(Image.open(REFERENCE_DIRECTORY / f"{name}.png"), int)
    difference = np.abs(dotmo.tone_map(crop, name, device="cpu") - expected)
    assert difference.max() <= 1 and difference.mean() < 0.01
