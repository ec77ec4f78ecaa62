"""Calls functions that use pycolmap, each in a new process, because its zlib conflicts with OpenImageIO's."""

import importlib.util
import pickle
import re
import signal
import sys
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from tempfile import TemporaryDirectory
from typing import Any

from tqdm import tqdm

from dotmo.errors import InputError, MissingExtraError, get_first_line

_STEP_PATTERN = re.compile(r"\] Process\w+ \w+ \[(\d+)/(\d+)(?:, (\d+)/(\d+))?\]")
_REGISTERED_PATTERN = re.compile(r"num_reg_frames=(\d+)")
# COLMAP only logs a failed commit, and continues without the transaction's rows.
_WRITE_ERROR_PATTERN = re.compile(r"SQLite error.*(database or disk is full|disk I/O error)")


def require_colmap(purpose: str) -> None:
    """Raise MissingExtraError, with a message that starts with `purpose`, unless pycolmap is installed."""
    if importlib.util.find_spec("pycolmap") is None:
        raise MissingExtraError(f"{purpose} needs pycolmap: run `pip install pycolmap` (dotmo's `colmap` extra)")


def update_progress(log_line: str, progress_bar: tqdm) -> None:
    """Advance `progress_bar` by a line of COLMAP's log, which is its only progress report."""
    if step := _STEP_PATTERN.search(log_line):
        row, row_count, column, column_count = map(int, step.groups("1"))
        progress_bar.total = row_count * column_count
        progress_bar.update((row - 1) * column_count + column - progress_bar.n)
    elif registered := _REGISTERED_PATTERN.search(log_line):
        progress_bar.update(int(registered[1]) + 1 - progress_bar.n)


def call_worker(target: str, *arguments: object, about: object, remedy: str, progress_bar: tqdm | None = None) -> Any:
    """Call a function in a new process that has imported pycolmap. Any failure raises InputError.

    Args:
        target: Import path of the function, as `module.function`.
        arguments: Picklable positional arguments.
        about: Subject of the error message, usually a path.
        remedy: Advice at the end of the error message.
        progress_bar: Advanced from COLMAP's log.

    Returns:
        The function's return value.
    """
    with TemporaryDirectory(prefix="dotmo-") as directory:
        request_path = Path(directory, "request")
        response_path = Path(directory, "response")
        request_path.write_bytes(pickle.dumps((target, arguments)))
        worker_path = Path(__file__).with_name("worker.py")
        command = [sys.executable, "-P", str(worker_path), str(request_path), str(response_path)]
        log_line = ""
        with Popen(command, stdout=DEVNULL, stderr=PIPE, errors="replace") as process:
            try:
                for log_line in filter(str.strip, process.stderr or ()):
                    if write_error := _WRITE_ERROR_PATTERN.search(log_line):
                        raise InputError(f"{about}: COLMAP failed ({write_error[1]}); {remedy}")
                    if progress_bar is not None:
                        update_progress(log_line, progress_bar)
                exit_status = process.wait()
            finally:
                process.kill()
        if exit_status == -signal.SIGSEGV:
            raise InputError(f"{about}: COLMAP crashed; leave out any shifted copies, or try another pycolmap version")
        if exit_status:
            reason = get_first_line(log_line) if exit_status > 0 else f"terminated by signal {-exit_status}"
            raise InputError(f"{about}: COLMAP failed ({reason}); {remedy}")
        return pickle.loads(response_path.read_bytes())
