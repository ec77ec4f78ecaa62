"""Tone-map a file or a directory into a directory of 8-bit images."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from dotmo.cli.options import add_bracket_argument, add_operator_arguments, load_operator
from dotmo.io.suffixes import JPEG_SUFFIXES
from dotmo.pipeline.ranks import find_rank

_JPEG_OUTPUT_SUFFIXES = (".jpg", *JPEG_SUFFIXES)
_TIFF_OUTPUT_SUFFIXES = (".tif", ".tiff")
SUFFIXES_BY_FORMAT = {
    "png": (".png",),
    "jpg": _JPEG_OUTPUT_SUFFIXES,
    "jpeg": _JPEG_OUTPUT_SUFFIXES,
    "tif": _TIFF_OUTPUT_SUFFIXES,
    "tiff": _TIFF_OUTPUT_SUFFIXES,
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("src", type=Path, help="an image or a directory of images")
    parser.add_argument("dst", type=Path, help="the output directory, which mirrors src")
    add_operator_arguments(parser)
    add_bracket_argument(parser)
    parser.add_argument("--format", choices=SUFFIXES_BY_FORMAT, default="png", help="the output format; default: png")
    parser.add_argument("--color", action="store_true", help="keep the hues instead of writing grayscale")
    parser.add_argument("--save-maps", action="store_true", help="also write the modulation maps to NAME.maps.exr")
    parser.add_argument("--level", type=float, help="a fixed reference luminance, for the frames of a video")
    parser.add_argument("--overwrite", action="store_true", help="replace every existing output")


def run(args: Namespace) -> int:
    """Map this rank's files. Returns the exit status, which is 1 if any of them failed."""
    import torch
    from tqdm import tqdm

    from dotmo.api import select_device
    from dotmo.pipeline.messages import print_warning
    from dotmo.pipeline.options import MappingOptions
    from dotmo.pipeline.plan import describe_sibling_formats, format_skipped, plan_jobs
    from dotmo.pipeline.runner import FAILED, MAPPED, UP_TO_DATE, run_jobs
    from dotmo.pipeline.stages import MappingStages
    from dotmo.pipeline.stale_outputs import StaleOutputFinder

    rank = find_rank()
    plan = plan_jobs(args.src, args.dst, SUFFIXES_BY_FORMAT[args.format], args.brackets)
    jobs = plan.jobs[rank.index :: rank.count]
    stale_outputs = StaleOutputFinder(args.dst, plan.jobs, args.save_maps, is_directory_run=args.src.is_dir())
    device = select_device(args.device)
    if device.type == "cuda":
        device = torch.device("cuda", rank.local_index % torch.cuda.device_count())
    options = MappingOptions(args.encoding, args.level, args.color, args.save_maps)
    stages = MappingStages(load_operator(args), device, options, args.overwrite)

    for message in describe_sibling_formats(jobs):
        print_warning(message)
    with tqdm(total=len(jobs), unit="image", disable=None) as progress_bar:
        status_counts = run_jobs(jobs, stages, print_warning, progress_bar.update)

    summary = ", ".join(f"{status_counts[status]} {status}" for status in (MAPPED, UP_TO_DATE, FAILED))
    summary += f" in {args.dst}"
    if rank.count > 1:
        summary += f"; rank {rank.index} of {rank.count} took {len(jobs)} of {len(plan.jobs)} images"
    if rank.index == 0:
        stale_outputs.remove_partial_files()
        for message in stale_outputs.format_warnings():
            print_warning(message)
        summary += format_skipped(plan.skipped_counts)
    print(summary)
    return int(status_counts[FAILED] > 0)
