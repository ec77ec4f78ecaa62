import multiprocessing
import subprocess
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dotmo.cpu import threads

FORKING = """
import multiprocessing, numpy, torch, dotmo
torch.set_num_threads(2)
image = numpy.random.rand(300, 400)
expected = dotmo.tone_map(image, device="cpu").astype(int)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert abs(pool.apply_async(dotmo.tone_map, [image], {"device": "cpu"}).get(60) - expected).max() <= 1
"""


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setattr("torch.get_num_threads", lambda: 2)


@given(st.integers(0, 500), st.integers(0, 10**8), st.integers(1, 600))
def test_every_row_is_in_one_strip(rows, work, strip_rows):
    strips = []
    threads.over_rows(lambda first, last: strips.append(range(first, last)), rows, work, strip_rows)
    assert sorted(row for strip in strips for row in strip) == list(range(rows))
    assert all(0 < len(strip) <= strip_rows for strip in strips)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
def test_a_process_forked_after_mapping_maps_too():
    subprocess.run([sys.executable, "-c", FORKING], check=True)


@pytest.mark.parametrize("team", [threads._run_on_team, None], ids=["OpenMP", "pool"])
def test_an_error_in_another_thread_reaches_the_caller(team, monkeypatch):
    monkeypatch.setattr(threads, "_run_on_team", team)
    barrier, caller = threading.Barrier(2, timeout=20), threading.get_ident()

    def fail_elsewhere(first, last):
        barrier.wait()
        if threading.get_ident() != caller:
            raise MemoryError

    with pytest.raises(MemoryError):
        threads.over_rows(fail_elsewhere, 2, 10**9)
