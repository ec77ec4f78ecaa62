"""Suppression of native libraries' stderr. For a corrupt file, libpng and OpenEXR would obscure dotmo's message."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

_STDERR_DESCRIPTOR = 2


@contextmanager
def suppress_native_stderr() -> Iterator[None]:
    """Redirect file descriptor 2 to the null device. Output through `sys.stderr` is not affected."""
    with (
        os.fdopen(os.dup(_STDERR_DESCRIPTOR), "w", buffering=1, errors="backslashreplace") as original_stderr,
        Path(os.devnull).open("w") as null_device,
    ):
        os.dup2(null_device.fileno(), _STDERR_DESCRIPTOR)
        try:
            with redirect_stderr(original_stderr if sys.stderr is sys.__stderr__ else sys.stderr):
                yield
        finally:
            os.dup2(original_stderr.fileno(), _STDERR_DESCRIPTOR)
