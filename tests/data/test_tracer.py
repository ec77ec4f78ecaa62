"""Physical bounds on rendered radiance, and rendering on one core."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from dotmo.data.render.layout import sample_street_layout
from dotmo.data.render.lighting import Lighting
from dotmo.data.render.tracer import Tracer


def test_render_uniform_sky_is_brighter_than_every_surface(capfd):
    """A sky that is counted in two passes shows as an outline around silhouettes, brighter than the sky itself."""
    pytest.importorskip("mitsuba")
    generator = np.random.default_rng([1, 0])
    layout = sample_street_layout(generator, ())
    lighting = Lighting(np.ones((8, 16, 3), np.float32), [], np.zeros(len(layout.windows)), noise=1e-6)
    image = Tracer(layout, (80, 60)).render(lighting, layout.eye, generator)
    assert image.max() == pytest.approx(1, abs=0.03)
    assert "deprecated" not in capfd.readouterr().out


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("taskset"), reason="needs taskset")
def test_render_single_core_finishes():
    pytest.importorskip("mitsuba")
    on_one_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), sys.executable, "-m", "dotmo"]
    arguments = ["render", "out", "--scenes", "1", "--frames", "2", "--size", "64", "48"]
    subprocess.run([*on_one_core, *arguments], check=True, timeout=120)
    assert len(list(Path("out").glob("*/*.exr"))) == 2
