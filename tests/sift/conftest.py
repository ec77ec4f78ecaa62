import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from hydra.utils import instantiate

import dotmo
from dotmo.config import read_group
from dotmo.sift.extractor import SoftSift

# In a process of its own, because its zlib breaks later PNG writes.
PYCOLMAP = """
import sys, numpy as np, pycolmap
options = pycolmap.FeatureExtractionOptions()
options.sift.max_num_features = int(sys.argv[1])
keys, descriptors = pycolmap.FeatureExtractor.create(options).extract_from_uint8_array(np.load("image.npy"))
table = [(key.x - 0.5, key.y - 0.5, key.compute_scale(), key.compute_orientation()) for key in keys]
np.savez("found.npz", table=table, descriptors=descriptors.data)
"""


def _by_pycolmap(picture, most=8192):
    """Rows of x, y, sigma and angle, and their descriptors."""
    if not find_spec("pycolmap"):
        pytest.skip("no pycolmap")
    np.save("image.npy", picture)
    subprocess.run([sys.executable, "-c", PYCOLMAP, str(most)], check=True, capture_output=True)
    return tuple(np.load("found.npz").values())


@pytest.fixture
def by_pycolmap():
    return _by_pycolmap


@pytest.fixture(scope="session")
def picture(street):
    return dotmo.tone_map(street, "bandpass")


@pytest.fixture(scope="session")
def extract():
    """The soft SIFT of one (H, W) image from 0 to 1 that is a whole picture, and what it finds there."""

    def extract(image, consumer="opencv", softness=1.0, count=4000, **changes):
        sift = SoftSift(replace(instantiate(read_group("consumer", consumer)), softness=softness, **changes)).to(
            image.dtype
        )
        valid, pixels = torch.ones(1, *image.shape, dtype=torch.bool), image.new_tensor([[image.numel()]])
        return sift, sift(image[None, None], valid, pixels, image.new_zeros(1, 1), count)

    return extract
