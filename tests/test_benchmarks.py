import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("pycolmap"), reason="no pycolmap")
def test_surrogates_counts_soft_and_real_matches():
    command = [sys.executable, BENCHMARKS / "surrogates.py", "--pairs", "2", "--operators", "exposure", "pyramid"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    ratios = [float(soft) / float(real) for soft, real in re.findall(r"soft +(\S+) +pycolmap +(\S+)", run.stdout)]
    assert len(ratios) == 2 and all(0.4 < ratio < 1.2 for ratio in ratios)
