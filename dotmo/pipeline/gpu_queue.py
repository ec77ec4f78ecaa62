"""Batches the images that worker threads submit to one GPU, grouped by shape."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

import numpy as np

from dotmo.errors import InputError, is_out_of_memory
from dotmo.pipeline.stages import PipelineImage


class GpuQueue:
    """The thread that acquires the device maps all pending images of its image's shape, so batches grow under load.

    Args:
        map_batch: Maps images of one shape to one output each.
        max_batch_size: Largest number of images in a batch. After a batch fails, its shape gets half that batch's size.
    """

    def __init__(self, map_batch: Callable[[list[PipelineImage]], list[np.ndarray]], max_batch_size: int = 8) -> None:
        self.map_batch = map_batch
        self.max_batch_size = max_batch_size
        self.device_lock = threading.Lock()
        self.pending: dict[Future[np.ndarray], PipelineImage] = {}
        self.reduced_batch_sizes: dict[tuple[int, ...], int] = {}

    def map_image(self, image: PipelineImage) -> np.ndarray:
        """Block until this or another thread has mapped `image`, and return its uint8 (H, W) output."""
        future: Future[np.ndarray] = Future()
        self.pending[future] = image
        with self.device_lock:
            while not future.done():
                self._run_batch(future, image.luma.shape)
        return future.result()

    def _run_batch(self, caller_future: Future[np.ndarray], shape: tuple[int, ...]) -> None:
        pending = self.pending.copy()
        other_futures = [
            future for future, image in pending.items() if future is not caller_future and image.luma.shape == shape
        ]
        batch = [caller_future, *other_futures][: self.reduced_batch_sizes.get(shape, self.max_batch_size)]
        try:
            for future, gray in zip(batch, self.map_batch([pending[future] for future in batch])):
                future.set_result(gray)
        except Exception as error:
            if len(batch) > 1:
                self.reduced_batch_sizes[shape] = len(batch) // 2
            else:  # This image caused the earlier failures, not the batch size.
                self.reduced_batch_sizes.pop(shape, None)
                memory_error = InputError("too large for the GPU's free memory; use --device cpu")
                caller_future.set_exception(memory_error if is_out_of_memory(error) else error)
        for future in batch:
            if future.done():
                del self.pending[future]
