"""Rows shared out over as many threads as torch has. numba's own pool may not be entered from several at once."""

import ctypes
import os
from collections.abc import Callable
from functools import cache, partial

import torch

from dotmo.pool import InterruptSafeThreadPool

WORK_PER_THREAD = 2**20  # Multiplications, below which waking a thread costs more than it saves.
_TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# torch's OpenMP threads spin after each operation. Threads of our own would have to fight them for the cores.
_run_on_team = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


@cache
def _keep_forks_to_one_thread() -> None:
    """A fork has none of its parent's OpenMP threads, and would wait for them for ever."""
    os.register_at_fork(after_in_child=partial(torch.set_num_threads, 1))


def _run_on(threads: int, task: Callable[[object], None]) -> None:
    if threads == 1:
        task(None)
    elif _run_on_team:
        _keep_forks_to_one_thread()
        _run_on_team(_TASK(task), None, threads, 0)
    else:  # Windows
        with InterruptSafeThreadPool(threads) as pool:
            pool.map(task, range(threads))


def over_rows(function: Callable[[int, int], None], rows: int, work: int, strip_rows: int = 2**31) -> None:
    """Calls `function(first, last)` on strips of at most `strip_rows`. It should release the GIL."""
    threads = min(torch.get_num_threads(), 1 + work // WORK_PER_THREAD, max(rows, 1))
    strips = min(threads * -(-rows // (threads * strip_rows)), rows)
    waiting, errors = iter(range(strips)), list[BaseException]()

    def take_strips(_: object) -> None:
        try:
            for strip in waiting:
                function(rows * strip // strips, rows * (strip + 1) // strips)
        except BaseException as error:  # None may pass through OpenMP, Ctrl-C included.
            errors.append(error)

    _run_on(threads, take_strips)
    if errors:
        raise errors[0]
