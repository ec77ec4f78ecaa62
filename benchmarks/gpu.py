"""The default on a GPU: agreement with the CPU, frames a second, launches, and folder to folder."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from folders import make_folder
from timing import compare, print_hardware, sample_picture
from torch.profiler import ProfilerActivity, profile

import dotmo
from dotmo.cli.main import main as dotmo_command
from dotmo.io.read import read_image
from dotmo.io.write import write_image
from dotmo.operators.base import OUTPUT

BATCH, FILES = 32, 400


def on_the_card() -> None:
    picture, operator = sample_picture(1080, 1920), dotmo.load()
    gaps = abs(dotmo.tone_map(picture, device="cuda").astype(int) - dotmo.tone_map(picture, device="cpu"))
    print(
        f"CPU and GPU differ by at most {gaps.max()} grey levels, and at {100 * (gaps > 0).mean():.1f}% of the pixels"
    )
    frames = torch.from_numpy(picture).cuda().permute(2, 0, 1).expand(BATCH, -1, -1, -1).contiguous()
    # As `dotmo map` calls it: each frame's own level, and the borders already found.
    as_mapped = partial(operator.cuda().map_pictures, level=None, boxes=[(0, 1080, 0, 1920)] * BATCH, keep_maps=False)
    cases = {
        f"{BATCH} frames of 1080p": (BATCH, lambda: as_mapped(frames)[OUTPUT]),
        f"{BATCH} frames through Stream": (BATCH, partial(dotmo.Stream(operator), frames)),
        "one frame through Stream": (1, partial(dotmo.Stream(operator), frames[:1])),
    }
    for name, (seconds, _) in compare({name: run for name, (_, run) in cases.items()}, "cuda", 9).items():
        count, run = cases[name]
        torch.cuda.set_sync_debug_mode("error")
        with profile(activities=[ProfilerActivity.CUDA]) as trace:
            run()
            torch.cuda.set_sync_debug_mode("default")
        launches = sum(event.device_type.name == "CUDA" for event in trace.events())
        print(f"{name}: {count / seconds:.0f} frames a second, {launches} device operations, no waiting")


def folder_to_folder(root: Path) -> None:
    """Inside this process, so that starting Python and CUDA is left out."""
    source, target = make_folder(root / "in", FILES, 1080, 1920), root / "out"
    grey = dotmo.tone_map(source / "0.hdr")

    def copy(path: Path) -> None:
        read_image(path)
        write_image(target / f"{path.stem}.png", grey)

    def files_alone() -> None:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(copy, source.iterdir()))

    mapping = partial(dotmo_command, ["map", str(source), str(target), "--overwrite", "--device", "cuda"])
    for name, run in [("dotmo map", mapping), ("decoding and encoding alone", files_alone)] * 2:
        start = time.perf_counter()
        run()
        print(f"{name}: {FILES / (time.perf_counter() - start):.0f} files of 1080p a second", flush=True)


if __name__ == "__main__":
    print_hardware("cuda")
    on_the_card()
    with TemporaryDirectory() as scratch:
        folder_to_folder(Path(scratch))
