"""A thread pool that SIGINT (Ctrl-C) cannot deadlock.

Python can raise KeyboardInterrupt between acquiring a future's lock and entering the block that releases it. A worker
then blocks on that lock forever, and the pool's shutdown blocks on that worker.
"""

import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self, TypeVar

Result = TypeVar("Result")


class InterruptSafeThreadPool(ThreadPoolExecutor):
    """A ThreadPoolExecutor that defers KeyboardInterrupt inside its `with` block.

    After SIGINT, running tasks finish and pending tasks do not start. KeyboardInterrupt is raised only where no lock
    is held: from the results of the pending tasks, and at the end of the block. A custom SIGINT handler is preserved.
    """

    _is_interrupted = False

    def __enter__(self) -> Self:
        is_main_thread = threading.current_thread() is threading.main_thread()
        if is_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, self._handle_interrupt)
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        if signal.getsignal(signal.SIGINT) == self._handle_interrupt:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        self._raise_if_interrupted()

    def submit(self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        def run_task() -> Result:
            self._raise_if_interrupted()
            return function(*args, **kwargs)

        return super().submit(run_task)

    def _handle_interrupt(self, *_: object) -> None:
        self._is_interrupted = True
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A second SIGINT raises immediately.

    def _raise_if_interrupted(self) -> None:
        if self._is_interrupted:
            raise KeyboardInterrupt
