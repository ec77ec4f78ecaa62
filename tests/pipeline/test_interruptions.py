import os
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch

from dotmo import InputError
from dotmo.io.atomic import write_atomically
from dotmo.operators.bandpass import Bandpass
from dotmo.pipeline.gpu_queue import GpuQueue

OPERATOR_OPTIONS = ["--operator", "bandpass", "--device", "cpu"]
MAP_COMMAND = ["map", "in", "out", *OPERATOR_OPTIONS]
# The children of a background job inherit an ignored SIGINT.
MAIN_WITH_SIGINT_HANDLER = (
    "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); import dotmo.__main__"
)


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.slow
def test_map_killed_leaves_complete_outputs_and_rerun_resumes(signal_number, street, save, dotmo_cli):
    source = save("source.pfm", np.tile(street, (2, 2, 1))).resolve()
    Path("in").mkdir()
    for index in range(60):
        Path(f"in/{index}.pfm").symlink_to(source)
    with subprocess.Popen(
        [sys.executable, "-c", MAIN_WITH_SIGINT_HANDLER, *MAP_COMMAND], stderr=subprocess.PIPE
    ) as process:
        while process.poll() is None and not any(Path("out").glob("*.png")):
            time.sleep(0.0005)
        process.send_signal(signal_number)
        assert b"Traceback" not in process.communicate()[1]
    finished_paths = list(Path("out").glob("*.png"))
    assert 0 < len(finished_paths) < 60 and all(cv2.imread(str(path)).shape == (600, 800, 3) for path in finished_paths)
    assert dotmo_cli(*MAP_COMMAND)[1].startswith(f"{60 - len(finished_paths)} mapped, {len(finished_paths)} up to date")
    assert len(list(Path("out").iterdir())) == 60


@pytest.mark.parametrize("file_format", ["png", "jpg", "tif"])
@pytest.mark.parametrize("missing_bytes", [1, 5000, 30_000])
def test_map_full_disk_leaves_no_partial_output(file_format, missing_bytes, street, save, dotmo_cli):
    save("in/a.exr", street)
    command = [*MAP_COMMAND, "--format", file_format, "--overwrite"]
    dotmo_cli(*command)
    complete_bytes = Path(f"out/a.{file_format}").read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(complete_bytes) - missing_bytes, limits[1]))
    try:
        status, _, errors = dotmo_cli(*command)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1 and len(errors) == 1 and "free space" in errors[0]
    assert [path.read_bytes() for path in Path("out").iterdir()] == [complete_bytes]


def test_gpu_queue_out_of_memory_reduces_batch_size():
    batch_sizes = []

    def map_batch(images):
        while not batch_sizes and len(queue.pending) < 12:
            time.sleep(0.001)
        batch_sizes.append(len(images))
        assert len({image.luma.shape for image in images}) == 1
        if sum(image.luma.size for image in images) > 6:
            raise torch.OutOfMemoryError
        return [image.luma + 1 for image in images]

    queue = GpuQueue(map_batch)
    with ThreadPoolExecutor(12) as pool:
        results = pool.map(
            queue.map_image, [SimpleNamespace(luma=np.full(2 + index % 2, index)) for index in range(12)]
        )
        assert [result[0] for result in results] == list(range(1, 13))
    assert max(batch_sizes) > 3 >= batch_sizes[-1]
    with pytest.raises(InputError, match="--device cpu"):
        queue.map_image(SimpleNamespace(luma=np.zeros(7)))


@pytest.mark.parametrize(
    ("first_lumas", "expected_failure_count"),
    [([np.zeros(60)] * 4, 0), ([np.zeros(101)] * 2, 2), ([np.zeros(2), np.full(2, np.nan), np.zeros(2)], 1)],
    ids=["large", "oversized", "bad"],
)
def test_gpu_queue_after_failed_images_restores_batch_size(first_lumas, expected_failure_count):
    batch_sizes = []

    def map_batch(images):
        batch_sizes.append(len(images))
        if sum(image.luma.size for image in images) > 100:
            raise torch.OutOfMemoryError
        if any(np.isnan(image.luma).any() for image in images):
            raise InputError("bad")
        return [image.luma for image in images]

    def count_failures(lumas):
        with ThreadPoolExecutor(len(lumas)) as pool, queue.device_lock:
            results = [pool.submit(queue.map_image, SimpleNamespace(luma=luma)) for luma in lumas]
            while len(queue.pending) < len(lumas):
                time.sleep(0.001)
        return sum(isinstance(result.exception(), InputError) for result in results)

    queue = GpuQueue(map_batch)
    assert count_failures(first_lumas) == expected_failure_count
    batch_sizes.clear()
    assert count_failures([np.zeros(2)] * 16) == 0 and batch_sizes == [8, 8]


KILL_DURING_WRITE_SCRIPT = """
import os, pathlib, resource, signal, sys
from dotmo.io.atomic import write_atomically
if sys.argv[1] == "False":
    del os.O_TMPFILE
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
data = pathlib.Path("a.jpg").read_bytes()
resource.setrlimit(resource.RLIMIT_FSIZE, (len(data) // 2,) * 2)
write_atomically(pathlib.Path("out/a.jpg"), data)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="O_TMPFILE needs Linux")
@pytest.mark.parametrize("has_tmpfile", [True, False])
def test_write_atomically_killed_leaves_nothing_that_colmap_imports(has_tmpfile, street, save, dotmo_cli):
    save("a.jpg", (street.clip(0, 1) * 255).astype(np.uint8))
    process = subprocess.run([sys.executable, "-B", "-c", KILL_DURING_WRITE_SCRIPT, str(has_tmpfile)])
    assert process.returncode == -signal.SIGXFSZ
    assert len(list(Path("out").iterdir())) == (not has_tmpfile)
    save("out/complete.png", np.zeros((9, 9), np.uint8))
    code = "import pycolmap as p; p.Database.open('db').close(); p.import_images('db', 'out')\n"
    code += "print(*(image.name for image in p.Database.open('db').read_all_images()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["complete.png"]
    assert dotmo_cli("map", "a.jpg", "out", "--operator", "bandpass")[0] == 0
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.png", "complete.png"]


@pytest.mark.parametrize("has_tmpfile", [True, False])
def test_write_atomically_concurrent_writers_leave_one_complete_file(has_tmpfile, monkeypatch):
    if not has_tmpfile:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    contents = [bytes([index]) * size for index, size in enumerate([0, 5, 16, 17, 10**6, 2 * 10**6])]

    def write_and_read(data):
        write_atomically(Path("out/a"), data)
        return Path("out/a").read_bytes()

    assert [write_and_read(data) for data in contents] == contents
    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(write_and_read, contents * 10)) <= set(contents)
    assert [path.name for path in Path("out").iterdir()] == ["a"]


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: torch.empty(2**60, dtype=torch.uint8),
        lambda: np.empty(2**60, np.uint8),
        lambda: cv2.resize(np.ones((2, 2, 4)), (2**27, 2**27)),
    ],
    ids=["torch", "numpy", "opencv"],
)
def test_map_out_of_memory_fails_only_that_file(allocate, crop, save, dotmo_cli, monkeypatch):
    save("in/large.exr", crop)
    save("in/small.exr", crop[:20])
    monkeypatch.setattr(Bandpass, "map_relative", lambda _, luma: allocate() if luma.shape[2] > 20 else 0 * luma)
    status, output, (error,) = dotmo_cli(*MAP_COMMAND)
    assert status == 1 and "in/large.exr: not enough memory" in error and output.startswith("1 mapped")
    status, _, (error,) = dotmo_cli("match", "in/large.exr", "in/small.exr", *OPERATOR_OPTIONS)
    assert status == 1 and "not enough memory" in error
