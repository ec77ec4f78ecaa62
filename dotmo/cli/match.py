"""Tone-map two images, match them and count the RANSAC inliers."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from dotmo.cli.options import add_operator_arguments, load_operator
from dotmo.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("a", type=Path)
    parser.add_argument("b", type=Path)
    parser.add_argument("--features", default="sift", metavar="NAME", help="[detector+]descriptor[+zca]")
    parser.add_argument("--weights", action="append", default=[], metavar="NETWORK=FILE", help="for learned features")
    add_operator_arguments(parser)
    parser.add_argument("--out", type=Path, metavar="IMAGE", help="draw the matches into this file")
    parser.add_argument("--json", action="store_true", help="print the counts as JSON")


def run(args: Namespace) -> int:
    from dotmo.api import select_device, tone_map
    from dotmo.data.scenes import list_scene_directories
    from dotmo.evaluation.protocol import Method
    from dotmo.evaluation.two_view import match_images
    from dotmo.features.extractor import load_extractor
    from dotmo.io.ownership import check_overwrite, write_owned_figure

    if args.out and args.out.resolve() in (args.a.resolve(), args.b.resolve()):
        raise InputError(f"{args.out}: this input would be overwritten; give another name to --out")
    if args.out:
        check_overwrite(args.out, remedy="give another name to --out")
    operator = load_operator(args)
    device = select_device(args.device)
    weight_paths = dict(entry.partition("=")[::2] for entry in args.weights)
    extractor = load_extractor(args.features, weight_paths, device)
    images = [tone_map(path, operator, encoding=args.encoding, device=device) for path in (args.a, args.b)]
    method = Method(args.features, operator, [extractor], device)
    method.fit_extractors(list_scene_directories(None))
    result = match_images(images, method.extractors[0])
    if args.out:
        write_owned_figure(args.out, result.draw(args.features))
    counts = {
        "keypoints": result.keypoint_counts,
        "matches": len(result.points0),
        "inliers": int(result.is_inlier.sum()),
    }
    print(json.dumps(counts) if args.json else result)
    return 0
