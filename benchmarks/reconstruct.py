"""Compares `dotmo reconstruct` with stock COLMAP: real sets, rendered day and night views, memory and bad input."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
from timing import print_hardware

from dotmo.evaluation.reconstruction import read_true_cameras, score_model
from dotmo.io.listing import find_images
from dotmo.io.read import read_image
from dotmo.io.write import write_exr, write_image
from dotmo.sfm.records import ModelSummary

PARTS = ("real", "daynight", "memory", "input")
DOTMO_COMMAND = [sys.executable, "-m", "dotmo"]
RENDER_OPTIONS = ["--moving", "--scenes", 4, "--frames", 10, "--size", 320, 240, "--seed", 300]
RENDERED_WIDTHS = (320, 240)
REAL_SET_METRICS = (
    "registered",
    "points",
    "distinct",
    "reprojection_error",
    "position_error",
    "CPU seconds",
    "wall seconds",
)

STOCK_COLMAP_SCRIPT = """
import pathlib, sys, pycolmap
image_directory, output_directory, thread_count, camera_mode, *names = sys.argv[1:]
database_path = f"{output_directory}/database.db"
sparse_directory = pathlib.Path(output_directory, "sparse")
sparse_directory.mkdir(parents=True)
options = {"num_threads": int(thread_count)}
pycolmap.extract_features(database_path, image_directory, names, camera_mode, extraction_options=options)
pycolmap.match_exhaustive(database_path, options, verification_options={"ransac": {"random_seed": 0}})
pycolmap.incremental_mapping(database_path, image_directory, sparse_directory, {**options, "random_seed": 0})
"""
# Reads the results from disk, independently of dotmo's code.
MEASUREMENT_SCRIPT = """
import json, pathlib, sys, numpy as np, pycolmap

def read_verified_matches(directory):
    with pycolmap.Database.open(directory / "database.db") as database:
        names = {image.image_id: pathlib.Path(image.name).stem for image in database.read_all_images()}
        return {
            frozenset(zip(map(names.get, pycolmap.pair_id_to_image_pair(pair_id)), match))
            for pair_id, geometry in zip(*database.read_two_view_geometries())
            for match in geometry.inlier_matches.tolist()
        }

directory, stock_directory = map(pathlib.Path, sys.argv[1:])
models = sorted(map(pycolmap.Reconstruction, directory.glob("sparse/*")), key=lambda model: -model.num_reg_images())
model = models[0] if models else pycolmap.Reconstruction()
model.update_point_3d_errors()
images = [model.image(image_id) for image_id in model.reg_image_ids()]
duplicate_ids = set()
for image in images:
    observations = sorted(image.get_observation_points2D(), key=lambda observation: observation.point3D_id)
    positions = np.array([observation.xy for observation in observations])
    for index, observation in enumerate(observations):
        if (np.hypot(*(positions[:index] - observation.xy).T) < 1.5).any():
            duplicate_ids.add(observation.point3D_id)
stock_matches = read_verified_matches(stock_directory)
print(json.dumps({
    "models": [model.num_reg_images() for model in models],
    "poses": {image.name: image.cam_from_world().matrix().tolist() for image in images},
    "statistics": [model.num_points3D(), model.compute_mean_track_length(), model.compute_mean_reprojection_error()],
    "distinct": model.num_points3D() - len(duplicate_ids),
    "kept": len(stock_matches & read_verified_matches(directory)) / max(len(stock_matches), 1) if models else 0,
}))
"""


def run_command(*command: object, check: bool = True) -> subprocess.CompletedProcess[str]:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=check)


def time_command(*command: object) -> dict[str, float]:
    start_times = os.times()
    run_command(*command, check=False)
    _, _, child_user_time, child_system_time, wall_time = np.subtract(os.times(), start_times)
    return {"CPU seconds": child_user_time + child_system_time, "wall seconds": wall_time}


def compare_with_stock(
    source: Path, stock_image_directory: Path, output_directory: Path, options: list[str]
) -> list[dict[str, Any]]:
    """Return stock COLMAP's metrics, then dotmo's. Each is timed as one uncached process, up to a colored model."""
    names = [path.name for path in find_images(stock_image_directory)]
    camera_mode = "SINGLE" if "--single-camera" in options else "AUTO"
    stock_directory = output_directory / "stock"
    stock_arguments = [stock_image_directory, stock_directory, cv2.getNumberOfCPUs(), camera_mode, *names]
    timings = {
        "stock": time_command(sys.executable, "-c", STOCK_COLMAP_SCRIPT, *stock_arguments),
        "dotmo": time_command(*DOTMO_COMMAND, "reconstruct", source, output_directory / "dotmo", *options),
    }
    true_poses = read_true_cameras(source, find_images(source)).poses
    rows = []
    for name, timing in timings.items():
        process = run_command(sys.executable, "-c", MEASUREMENT_SCRIPT, output_directory / name, stock_directory)
        measurements = json.loads(process.stdout)
        poses = {view: np.array(pose) for view, pose in measurements.pop("poses").items()}
        model = ModelSummary(poses, {}, *measurements.pop("statistics"))
        rows.append(score_model(model, true_poses) | measurements | timing)
    return rows


def benchmark_real_sets(field_directory: Path, scratch_directory: Path, options: list[str]) -> None:
    print("\nStock COLMAP → dotmo. `distinct` leaves out points within 1.5 px of an earlier one. Positions are in mm.")
    for category in ("tourist", "survey"):
        for directory in sorted((field_directory / category).iterdir()):
            stock_row, dotmo_row = compare_with_stock(directory, directory, scratch_directory / directory.name, options)
            print(f"{category}/{directory.name}: keeps {dotmo_row['kept']:.1%} of stock's verified matches")
            for name in REAL_SET_METRICS:
                if stock_row[name] > 0:
                    ratio = dotmo_row[name] / stock_row[name]
                    print(f"  {name:<20}{stock_row[name]:9.4g} → {dotmo_row[name]:<9.4g}{ratio:.2f}×", flush=True)


def benchmark_day_and_night(render_directory: Path, scratch_directory: Path, options: list[str]) -> None:
    if not render_directory.is_dir():
        run_command(*DOTMO_COMMAND, "render", render_directory, *RENDER_OPTIONS)
    print("\nStock COLMAP on the best exposure → dotmo: sizes of the models, and pose error in degrees")
    for width in RENDERED_WIDTHS:
        for scene_directory in sorted(render_directory.iterdir()):
            output_directory = scratch_directory / f"{scene_directory.name}_{width}"
            view_directory = output_directory / "views"
            exposure_directory = output_directory / "exposure"
            for path in find_images(scene_directory):
                pixels = cv2.resize(read_image(path).pixels, (width, width * 3 // 4), interpolation=cv2.INTER_AREA)
                write_exr(view_directory / path.name, pixels)
            shutil.copy(scene_directory / "cameras.json", view_directory)
            run_command(*DOTMO_COMMAND, "map", view_directory, exposure_directory, "--operator", "exposure")
            rows = compare_with_stock(
                view_directory, exposure_directory, output_directory, [*options, "--single-camera"]
            )
            cells = (f"{row['models']} {row['pose_error']:.2f}°" for row in rows)
            print(f"  {scene_directory.name} at {width} px: {' → '.join(cells)}", flush=True)


def write_lateral_sequence(directory: Path, image_count: int, width: int) -> Path:
    """Write the views of a camera that translates along noise bands at several depths. Returns `directory`."""
    directory.mkdir(parents=True)
    rng = np.random.default_rng(0)
    disparities = [width // divisor for divisor in (4, 6, 5, 8)]
    noises = [rng.normal(size=(width * 3 // 16, width + image_count * disparity)) for disparity in disparities]
    bands = [cv2.convertScaleAbs(cv2.GaussianBlur(noise, (0, 0), 2), alpha=200, beta=128) for noise in noises]
    for index in range(image_count):
        view = np.vstack([band[:, index * disparity :][:, :width] for band, disparity in zip(bands, disparities)])
        # Without a focal length, COLMAP 4.2's shared-focal solver can crash on such exact shifts.
        write_image(directory / f"{index:03}.jpg", view, {"FocalLengthIn35mmFilm": 35})
    return directory


def measure_peak_memory(source: Path, destination: Path, options: list[str]) -> dict[str, float]:
    """Return the peak resident MiB of dotmo's process, and of each stage's COLMAP process. Linux only."""
    command = [*DOTMO_COMMAND, "reconstruct", str(source), str(destination), "--single-camera", *options]
    peaks_by_stage: dict[str, float] = {}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        stages_by_pid = {str(process.pid): "dotmo"}
        while process.poll() is None:
            with suppress(OSError, IndexError):  # A process may exit at any moment.
                child_pids = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
                for pid in [str(process.pid), *child_pids]:
                    if pid not in stages_by_pid:
                        running_stages = [path.name.rpartition("-")[0] for path in destination.glob("work/*-*.*")]
                        stages_by_pid[pid] = running_stages[0] if running_stages else "summary"
                    peak_kib = Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]
                    peaks_by_stage[stages_by_pid[pid]] = int(peak_kib) / 1024
            time.sleep(0.02)
    return peaks_by_stage


def benchmark_memory(scratch_directory: Path, width: int, options: list[str]) -> None:
    print(f"\nPeak MiB with 10 → 100 images of {width} px")
    peaks = {}
    for image_count in (10, 100):
        source = write_lateral_sequence(scratch_directory / str(image_count), image_count, width)
        peaks[image_count] = measure_peak_memory(source, scratch_directory / f"out{image_count}", options)
    for stage in peaks[10]:
        if stage in peaks[100]:
            print(f"  {stage:<20}{peaks[10][stage]:6.0f} → {peaks[100][stage]:.0f}", flush=True)


def report_bad_input(scratch_directory: Path, options: list[str]) -> None:
    print("\nBad input")
    sequence_directory = write_lateral_sequence(scratch_directory / "sequence", 17, 320)
    indices_by_case = {"one": [0], "unrelated": [0, 8, 16], "corrupt": range(5), "existing": range(5)}
    for case, indices in indices_by_case.items():
        (scratch_directory / case).mkdir()
        for index in indices:
            shutil.copy(sequence_directory / f"{index:03}.jpg", scratch_directory / case)
    os.truncate(scratch_directory / "corrupt" / "004.jpg", 2000)
    user_model_path = scratch_directory / "existing_out" / "sparse" / "0" / "cameras.bin"
    user_model_path.parent.mkdir(parents=True)
    user_model_path.write_text("user data")
    for case in indices_by_case:
        paths = (scratch_directory / case, scratch_directory / f"{case}_out")
        process = run_command(*DOTMO_COMMAND, "reconstruct", *paths, *options, check=False)
        lines = (process.stderr + process.stdout).replace(f"{scratch_directory}/", "").splitlines()
        print(f"  {case}, exit status {process.returncode}", *lines, sep="\n    ")
    print(f"  The existing model is {'kept' if user_model_path.read_text() == 'user data' else 'LOST'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("field", type=Path, help="a directory with tourist/SET and survey/SET")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--views", type=Path, help="a directory that caches the rendered views")
    parser.add_argument("--width", type=int, default=320, help="the image width of the memory benchmark")
    parser.add_argument("--model", help="a model file, instead of the default operator")
    args = parser.parse_args()
    options = ["--model", args.model] if args.model else []
    print_hardware("cpu")
    with TemporaryDirectory() as directory:
        scratch_directory = Path(directory)
        if "input" in args.parts:  # First, so that numba's one-time compilation is not timed.
            report_bad_input(scratch_directory, options)
        if "real" in args.parts:
            benchmark_real_sets(args.field, scratch_directory, options)
        if "daynight" in args.parts:
            benchmark_day_and_night(args.views or scratch_directory / "rendered", scratch_directory, options)
        if "memory" in args.parts:
            benchmark_memory(scratch_directory, args.width, options)


if __name__ == "__main__":
    main()
