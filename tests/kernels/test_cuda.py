import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import dotmo

SCRIPT = Path(__file__).with_name("cuda_cases.py")
cases = runpy.run_path(str(SCRIPT))


@pytest.mark.cuda
@pytest.mark.parametrize("case", cases["CASES"])
def test_the_triton_kernels_agree_with_torch(case):
    cases["check"](case, "cuda")


@pytest.mark.slow
@pytest.mark.parametrize("mode", [{"TRITON_INTERPRET": "1"}, {}], ids=["interpreted", "compiled for sm_90"])
def test_the_triton_kernels_without_a_gpu(mode):
    pytest.importorskip("triton")
    run = subprocess.run([sys.executable, SCRIPT], env=os.environ | mode, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("keypoint_limit", "max_count"), [(0, 111), (8192, 150)])
def test_map_pictures_1080p_stays_within_its_device_operations(keypoint_limit, max_count, channels, monkeypatch):
    triton, operations = pytest.importorskip("triton"), []

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            if not function.is_view and "empty" not in function.__name__:
                operations.append(function.__name__)
            return function(*arguments, **options or {})

    monkeypatch.setattr(triton.JITFunction, "__getitem__", lambda kernel, _: lambda *_, **__: operations.append(kernel))
    monkeypatch.setattr("dotmo.cuda.KERNEL_DEVICE", "meta")
    operator = dotmo.load("pyramid", [f"keypoint_limit={keypoint_limit}"]).to("meta")
    frames = torch.empty(2, channels, 1080, 1920, device="meta")
    for _ in range(2):  # The first run also makes the blurs' tables.
        operations.clear()
        with Counting():
            operator.map_pictures(frames, None, [(0, 1080, 0, 1920)] * 2, keep_maps=False)
    assert 0 < len(operations) <= max_count
