"""SIGINT handling in the thread pool."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from dotmo.pool import InterruptSafeThreadPool

# With the standard ThreadPoolExecutor, this script deadlocks within a few dozen iterations.
RANDOM_INTERRUPT_SCRIPT = """
import random, signal, types, torch
from dotmo.pipeline import runner
from dotmo.evaluation.protocol import map_in_threads
runner.count_pixels = lambda _: 1
runner._run_job = lambda *_: ("mapped", [])
jobs = [types.SimpleNamespace(sources=[1])] * 500
stages = types.SimpleNamespace(device=torch.device("cpu"))
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
random.seed(0)
for run in [lambda: runner.run_jobs(jobs, stages, print, int), lambda: map_in_threads(id, jobs)] * 200:
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(0.001, 0.004))
        while True:
            run()
    except KeyboardInterrupt:
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
"""


@pytest.fixture
def default_sigint_handler():
    """Install Python's default SIGINT handler. A background process starts with SIGINT ignored."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.slow
def test_pool_sigint_at_random_times_does_not_deadlock():
    assert subprocess.run([sys.executable, "-c", RANDOM_INTERRUPT_SCRIPT], timeout=120).returncode == 0


def test_pool_sigint_skips_pending_tasks_and_raises_at_exit(default_sigint_handler):
    events = []
    with pytest.raises(KeyboardInterrupt), InterruptSafeThreadPool(1) as pool:
        pool.submit(events.append, "before").result()
        signal.raise_signal(signal.SIGINT)
        pool.submit(events.append, "after")
        events.append("continued")
    assert events == ["before", "continued"]


def test_pool_second_sigint_raises_immediately(default_sigint_handler):
    events = []
    with pytest.raises(KeyboardInterrupt), InterruptSafeThreadPool(1):
        for count in range(2):
            signal.raise_signal(signal.SIGINT)
            events.append(count)
    assert events == [0]


def test_pool_custom_sigint_handler_is_preserved(default_sigint_handler):
    received_signals = []
    signal.signal(signal.SIGINT, lambda number, _: received_signals.append(number))
    with InterruptSafeThreadPool(1) as pool:
        signal.raise_signal(signal.SIGINT)
        assert pool.submit(abs, -1).result() == 1
    assert received_signals == [signal.SIGINT]


def test_pool_in_worker_thread_returns_results(default_sigint_handler):
    def run_pool():
        with InterruptSafeThreadPool(2) as pool:
            return list(pool.map(abs, [-1, -2]))

    with ThreadPoolExecutor(1) as outer:
        assert outer.submit(run_pool).result() == [1, 2]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
