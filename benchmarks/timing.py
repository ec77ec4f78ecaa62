"""Measuring and printing, shared by the benchmarks."""

import os
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from torch.profiler import ProfilerActivity, profile

from dotmo.data.scenes import SAMPLES
from dotmo.io.read import read_image


def print_hardware(device: str) -> None:
    names = [line.partition(": ")[2] for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line]
    name = (
        torch.cuda.get_device_name() if device == "cuda" else f"{names[0] if names else 'CPU'}, {os.cpu_count()} cores"
    )
    print(f"{name}; torch {torch.__version__}, OpenCV {cv2.__version__}")


def sample_picture(height: int, width: int) -> np.ndarray:
    """A bundled HDR frame, mirrored out to the size so that its detail stays at pixel scale."""
    pixels = read_image(SAMPLES / "street_1_0" / "1_night.exr").pixels
    pixels = pixels[:height, :width]
    return cv2.copyMakeBorder(pixels, 0, height - pixels.shape[0], 0, width - pixels.shape[1], cv2.BORDER_REFLECT)


def _peak_bytes(function: Callable[[], object], device: str) -> int:
    """Of what torch allocates."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        function()
        return torch.cuda.max_memory_allocated() - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as trace:
        function()
    events = [event for event in trace.profiler.kineto_results.events() if event.name() == "[memory]"]
    return int(np.cumsum([0, *(event.nbytes() for event in sorted(events, key=lambda each: each.start_ns()))]).max())


def compare(functions: Mapping[str, Callable[[], object]], device: str, repeats: int) -> dict[str, tuple[float, int]]:
    """Time them in turn, so that drift hits all alike. Gives median seconds and peak bytes."""
    times: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(repeats + 1):
        for name, function in functions.items():
            start = time.perf_counter()
            function()
            if device == "cuda":
                torch.cuda.synchronize()
            times[name].append(time.perf_counter() - start)
    results = {}
    for name, function in functions.items():
        low, median, high = np.quantile(times[name][1:], [0.1, 0.5, 0.9])
        results[name] = float(median), _peak_bytes(function, device)
        print(
            f"{name:<44}{1e3 * median:9.1f} ms [{1e3 * low:.1f}, {1e3 * high:.1f}]{results[name][1] / 2**20:8.0f} MiB"
        )
    return results


def run_process(name: str, command: Sequence[object], repeats: int) -> float:
    """Median wall time of a whole process; also prints its spread and peak resident memory."""
    times, peak = [], 0
    for _ in range(repeats):
        start = time.perf_counter()
        # GNU time starts small; a child of this process would inherit its peak.
        run = subprocess.run(
            ["/usr/bin/time", "-f", "%M", *map(str, command)], capture_output=True, text=True, check=True
        )
        times.append(time.perf_counter() - start)
        peak = max(peak, int(run.stderr.split()[-1]))
    print(
        f"{name:<44}{np.median(times):9.2f} s  [{min(times):.2f}, {max(times):.2f}]{peak / 1024:8.0f} MiB",
        flush=True,
    )
    return float(np.median(times))
