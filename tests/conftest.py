from pathlib import Path

import numpy as np
import OpenImageIO as oiio
import pytest
import tifffile
import torch
from hypothesis import settings

from dotmo.cli.main import main
from dotmo.data.scenes import SAMPLES
from dotmo.io.read import read_image

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).parents[2] / "shared"


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def seeded_in_a_scratch_folder(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the real test data is not beside this checkout")
    return SHARED


@pytest.fixture(scope="session")
def aliked_weights(tmp_path_factory):
    """The pretrained file where it is at hand. Random weights do the same arithmetic."""
    if (path := SHARED / "weights" / "aliked-n16.pth").exists():
        return str(path)
    from kornia.feature import ALIKED

    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        network, path = ALIKED(), tmp_path_factory.mktemp("weights") / "aliked.pth"
    network.desc_head.agg_weights.data -= 0.5
    torch.save(network.state_dict(), path)
    return str(path)


@pytest.fixture(scope="session")
def street():
    """Linear (300, 400, 3)."""
    return read_image(SAMPLES / "street_1_0" / "0_day.exr").pixels


@pytest.fixture(scope="session")
def crop(street):
    return np.ascontiguousarray(street[100:196, 120:248])


@pytest.fixture(scope="session")
def save():
    """Writes pixels in their own type with OpenImageIO alone."""

    def save(path, pixels, channels=None, attributes=None):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        image = oiio.ImageBuf(np.ascontiguousarray(np.atleast_3d(pixels)))
        if channels:
            image.specmod().channelnames = channels
            image.specmod().alpha_channel = channels.index("A") if "A" in channels else -1
        for name, value in (attributes or {}).items():
            image.specmod().attribute(name, *(value if isinstance(value, tuple) else [value]))
        assert image.write(str(path)), image.geterror()
        return Path(path)

    return save


@pytest.fixture
def dotmo_cli(capsys):
    """Runs a command in this process and gives its status, output and error lines."""

    def run(*words):
        status = main([str(word) for word in words])
        captured = capsys.readouterr()
        return status, captured.out, captured.err.splitlines()

    return run


@pytest.fixture
def write_dng():
    """A 96×64 Bayer DNG whose right half is four times as bright, tagged as turned."""

    def write(path):
        mosaic = np.full((64, 96), 4000, np.uint16)
        mosaic[:, 48:] *= 4
        tags = [
            (271, "s", 0, "Testcam"),
            (272, "s", 0, "One"),
            (274, "H", 1, 6),
            (33421, "H", 2, (2, 2)),
            (33422, "B", 4, (0, 1, 1, 2)),
            (50706, "B", 4, (1, 4, 0, 0)),
            (50717, "H", 1, 65535),
            (50728, "2I", 3, (1,) * 6),
        ]
        tifffile.imwrite(path, mosaic, photometric=32803, extratags=tags, metadata=None)
        return Path(path)

    return write
