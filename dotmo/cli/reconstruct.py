"""Build a COLMAP model from a directory of images (needs the `colmap` extra)."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dotmo.cli.options import add_bracket_argument, add_operator_arguments, load_operator
from dotmo.errors import InputError

if TYPE_CHECKING:
    from dotmo.sfm.records import ReconstructionSummary


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("src", type=Path, help="a directory of overlapping images of one scene")
    parser.add_argument("dst", type=Path, help="the output directory for sparse/0, points.ply and report.html")
    add_operator_arguments(parser)
    add_bracket_argument(parser)
    parser.add_argument(
        "--features", choices=("sift", "aliked"), default="sift", help="also selects the default operator"
    )
    parser.add_argument("--weights", metavar="ALIKED=FILE", help="a local weights file instead of the download")
    parser.add_argument("--masks", type=Path, metavar="DIR", help="COLMAP's masks (NAME.jpg.png), or one file for all")
    parser.add_argument("--single-camera", action="store_true", help="share one set of intrinsics, regardless of EXIF")
    parser.add_argument(
        "--pairs",
        choices=("exhaustive", "sequential", "spatial"),
        help="which image pairs are matched; default: every pair, or neighbors in large sets",
    )
    parser.add_argument("--compare", action="store_true", help="also run stock COLMAP on the original files")
    parser.add_argument("--json", action="store_true", help="print the statistics as JSON")


def _collect_statistics(summary: "ReconstructionSummary", names: list[str]) -> dict[str, Any]:
    """The keys are those of the documented JSON output."""
    model = summary.largest_model
    return {
        "registered": len(model.poses),
        "points": model.point_count,
        "track_length": model.track_length,
        "reprojection_error": model.reprojection_error if model.poses else None,
        "models": [len(model.poses) for model in summary.models],
        "not_joined": [name for name in names if name not in model.poses],
    }


def _format_statistics(statistics: dict[str, Any], image_count: int) -> str:
    if not statistics["models"]:
        return "no model"
    text = (
        f"{statistics['registered']} of {image_count} images, {statistics['points']} points, "
        f"{statistics['reprojection_error']:.2f} px reprojection error"
    )
    if other_sizes := statistics["models"][1:]:
        text += f"; other models of {', '.join(map(str, other_sizes))}"
    return text


def _validate_weights(args: Namespace) -> str | None:
    """Load the weights, so that a bad file or a failed download is reported first. Returns the path, if given."""
    name, _, path = (args.weights or "ALIKED").partition("=")
    if name != "ALIKED" or (args.weights and args.features != "aliked"):
        raise InputError(f"--weights {args.weights}: write --features aliked --weights ALIKED=FILE")
    if args.features == "aliked":
        import torch

        from dotmo.features.networks import load_network

        load_network(name, path or None, torch.device("cpu"))
    return path or None


def run(args: Namespace) -> int:
    """Reconstruct and publish a model. Returns the exit status, which is 1 if any input was unreadable."""
    from dotmo.api import select_device
    from dotmo.pipeline.messages import deduplicate_warnings, format_names, print_warning
    from dotmo.pipeline.plan import format_skipped
    from dotmo.sfm.inputs import OVERLAP_ADVICE, ReconstructionInputs, validate_equal_sizes
    from dotmo.sfm.outputs import REPORT_NAME, check_outputs_replaceable, find_model_files, publish_result
    from dotmo.sfm.process import require_colmap
    from dotmo.sfm.published_images import find_extra_files
    from dotmo.sfm.reconstructor import Reconstructor
    from dotmo.sfm.records import SPARSE_NAME, ReconstructionSettings
    from dotmo.sfm.report import write_report
    from dotmo.sfm.workspace import open_workspace

    warn = deduplicate_warnings(print_warning)  # Mapping and converting an image give the same warnings.
    require_colmap("dotmo reconstruct")
    if any(setting.startswith("keypoint_limit=") for setting in args.set):
        raise InputError("keypoint_limit would have no effect, because reconstruct sets COLMAP's limits; remove it")
    inputs = ReconstructionInputs(args.src, args.dst, args.masks, args.encoding, args.brackets)
    check_outputs_replaceable(args.dst)
    operator = load_operator(args, "aliked" if args.features == "aliked" else None)
    device = select_device(args.device)
    report_path = args.dst / REPORT_NAME
    settings = ReconstructionSettings(
        pairing=args.pairs,
        single_camera=args.single_camera,
        cpu_only=args.device == "cpu",
        features=args.features,
        weights_path=_validate_weights(args),
    )

    with open_workspace(inputs.work_directory) as workspace:
        images = inputs.prepare_images(operator, device, warn)
        check_outputs_replaceable(args.dst, images)
        if args.single_camera:
            validate_equal_sizes(images.original)
        reconstructor = Reconstructor(workspace, settings, warn)
        result = reconstructor.reconstruct(images.original, images.mapped)
        summary = result.summary
        stock_summary = reconstructor.reconstruct(images.original, None).summary if args.compare else None
        unreadable_names = sorted(set(images.original.names) - set(summary.names))
        for name in unreadable_names:
            warn(f"{images.original.directory / name}: COLMAP could not read it or its mask; export it again")
        if not summary.models:
            if find_model_files(args.dst):
                detail = f"the earlier model in {args.dst} is kept"
            else:
                detail = f"see {report_path}"
                write_report(report_path, args.src, images, summary, stock_summary)
            raise InputError(f"{args.src}: no model, as too few images overlap ({detail}); {OVERLAP_ADVICE}")
        publish_result(result, inputs, images)
        write_report(report_path, args.src, images, summary, stock_summary)

    statistics = _collect_statistics(summary, images.names)
    if workspace.reused_stages:
        warn(f"reused from an earlier run: {', '.join(workspace.reused_stages.values())}")
    if unregistered_names := [name for name in statistics["not_joined"] if name in summary.names]:
        warn(f"{format_names(unregistered_names)}: not in the largest model; the report gives the reasons")
    if images.converted_count and (extra_paths := find_extra_files(images.image_directory, images.original.names)):
        warn(f"{format_names(extra_paths)}: not among this model's images; move or delete")

    comparison = {"stock": _collect_statistics(stock_summary, images.names)} if stock_summary else {}
    model_directory = args.dst / SPARSE_NAME / "0"
    image_count = len(images.names)
    if args.json:
        paths = {"model": str(model_directory), "images": str(images.image_directory), "report": str(report_path)}
        origin = summary.origin or None
        print(json.dumps({"photographs": image_count, **statistics, **paths, "origin": origin, **comparison}))
    else:
        print(
            f"{model_directory}: {_format_statistics(statistics, image_count)}{format_skipped(inputs.skipped_counts)}"
        )
        if comparison:
            print(f"Stock COLMAP: {_format_statistics(comparison['stock'], image_count)}")
        if summary.origin:
            print("Aligned to GPS, in meters east, north and up from {:.7f}, {:.7f}, {:.2f} m".format(*summary.origin))
        hint = " (converted to 8-bit color; use this directory with the model)" if images.converted_count else ""
        print(f"Images: {images.image_directory}{hint}\nReport: {report_path}")
    return int(bool(images.failed_names or unreadable_names))
