"""Runs the stages on many files concurrently, in bounded memory."""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import NamedTuple

import torch

from dotmo.errors import InputError, get_first_line, is_out_of_memory
from dotmo.io.read import count_pixels
from dotmo.pipeline.gpu_queue import GpuQueue
from dotmo.pipeline.messages import WarningHandler, deduplicate_warnings
from dotmo.pipeline.plan import Job
from dotmo.pipeline.stages import MappingStages
from dotmo.pool import InterruptSafeThreadPool

MAX_PIXELS_IN_FLIGHT = 64_000_000  # A larger image is processed alone.
MAPPED = "mapped"
UP_TO_DATE = "up to date"
FAILED = "failed"


class JobResult(NamedTuple):
    status: str  # MAPPED, UP_TO_DATE or FAILED.
    warnings: list[str]


def _run_job(job: Job, stages: MappingStages, queue: GpuQueue | None, thread_count: int) -> JobResult:
    torch.set_num_threads(thread_count)
    try:
        image = stages.decode(job)
        if image is None:
            return JobResult(UP_TO_DATE, [])
        try:
            gray = queue.map_image(image) if queue else stages.map_batch([image])[0]
        except InputError as error:
            raise InputError(f"{job.source}: {error}") from None
        stages.encode(image, gray)
    except InputError as error:
        return JobResult(FAILED, [str(error)])
    except OSError as error:
        message = f"{job.source}: {get_first_line(error)}; check permissions and free space, then run again"
        return JobResult(FAILED, [message])
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        return JobResult(FAILED, [f"{job.source}: not enough memory; downsample the image or free some memory"])
    return JobResult(MAPPED, image.warnings)


def _iterate_results(jobs: list[Job], stages: MappingStages, core_count: int) -> Iterator[JobResult]:
    """Run each job in its own thread, so that decoding, mapping and encoding of different files overlap."""
    queue = GpuQueue(stages.map_batch) if stages.device.type == "cuda" else None
    worker_count = 2 * core_count if queue else core_count  # A worker that waits for the GPU leaves its core idle.
    running_pixel_counts: dict[Future[JobResult], int] = {}

    def has_capacity(pixel_count: int) -> bool:
        total_pixel_count = sum(running_pixel_counts.values()) + pixel_count
        return len(running_pixel_counts) < worker_count and total_pixel_count <= MAX_PIXELS_IN_FLIGHT

    with InterruptSafeThreadPool(worker_count) as pool:
        for job in jobs:
            pixel_count = sum(map(count_pixels, job.sources))
            while running_pixel_counts and not has_capacity(pixel_count):
                for future in wait(running_pixel_counts, return_when=FIRST_COMPLETED).done:
                    del running_pixel_counts[future]
                    yield future.result()
            concurrent_job_count = min(len(jobs), max(1, MAX_PIXELS_IN_FLIGHT // max(pixel_count, 1)))
            thread_count = max(1, core_count // concurrent_job_count)
            running_pixel_counts[pool.submit(_run_job, job, stages, queue, thread_count)] = pixel_count
        yield from (future.result() for future in running_pixel_counts)


def run_jobs(
    jobs: list[Job], stages: MappingStages, warn: WarningHandler, on_job_done: Callable[[], object]
) -> Counter[str]:
    """Decode, map and encode each job. A job that fails does not stop the others.

    Args:
        jobs: Jobs to run.
        stages: The operator, device and options.
        warn: Called once for each distinct warning or error message.
        on_job_done: Called after each job, in the calling thread.

    Returns:
        The number of jobs by status: MAPPED, UP_TO_DATE or FAILED.
    """
    status_counts = Counter[str]()
    warn_once = deduplicate_warnings(warn)
    core_count = torch.get_num_threads()
    try:
        for status, warnings in _iterate_results(jobs, stages, core_count):
            status_counts[status] += 1
            for message in warnings:
                warn_once(message)
            on_job_done()
    finally:
        torch.set_num_threads(core_count)
    return status_counts
