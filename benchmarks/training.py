"""Measure the tuning throughput of `dotmo train` in pairs per second, optionally against another installation."""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from timing import print_hardware


def measure_seconds_per_step(python: str, steps: int, *overrides: str) -> float:
    """Fit a line to the losses' timestamps, which excludes start-up and validation."""
    with TemporaryDirectory() as directory:
        schedule = [f"guidance.tune.{key}={steps}" for key in ("steps", "validate_every")]
        command = [python, "-P", "-m", "dotmo", "train", f"output={directory}", "guidance.tune.crop=320", *schedule]
        subprocess.run([*command, *overrides], check=True, capture_output=True)
        events = EventAccumulator(str(Path(directory, "tensorboard"))).Reload().Scalars("loss/soft_matches")[1:]
    return float(np.polyfit([event.step for event in events], [event.wall_time for event in events], 1)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--against", metavar="PYTHON", help="of an environment with release 0.1.0")
    args = parser.parse_args()
    print_hardware(args.device)
    on_gpu = args.device == "cuda"
    device = f"trainer.accelerator={args.device}"
    batch_size, worker_count = (16, len(os.sched_getaffinity(0)) - 2) if on_gpu else (1, 0)
    loader_overrides = [f"guidance.tune.batch_size={batch_size}", f"guidance.tune.workers={worker_count}"]
    loader_overrides += ["guidance.tune.cuda_graph=true", "+trainer.precision=bf16-mixed"] * on_gpu
    runs = {
        "cnn": (sys.executable, batch_size, "operator=cnn", *loader_overrides),
        "the default": (sys.executable, batch_size, "experiment=finetune", *loader_overrides),
    }
    if args.against:
        runs["cnn, release 0.1.0"] = (args.against, 1, "operator=cnn")
    for name, (python, pairs, *overrides) in runs.items():
        rate = pairs / measure_seconds_per_step(python, 100, device, *overrides)
        print(f"{name:<24}{rate:7.1f} pairs of 320 px a second, in batches of {pairs}")


if __name__ == "__main__":
    main()
