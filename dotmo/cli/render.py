"""Render HDR scenes under several lighting conditions (requires the `render` extra)."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from dotmo.errors import InputError, check_integer_range


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("dir", type=Path, help="output directory, with one subdirectory per scene")
    parser.add_argument("--scenes", type=int, default=8, help="scene count; streets and rooms alternate (default 8)")
    parser.add_argument("--frames", type=int, default=4, help="frames per scene (default 4)")
    parser.add_argument("--size", type=int, nargs=2, default=(512, 384), metavar=("W", "H"), help="size in pixels")
    parser.add_argument("--seed", type=int, default=100, help="the default reproduces the documented test set")
    parser.add_argument("--photos", type=Path, help="a directory of images for textures and skies")
    parser.add_argument("--moving", action="store_true", help="move the camera, alternating day and night")


def run(args: Namespace) -> int:
    import numpy as np

    from dotmo.data.render.dataset import render_dataset
    from dotmo.io.listing import find_images
    from dotmo.io.read import read_image

    check_integer_range(1, 10_000, scenes=args.scenes, frames=args.frames)
    check_integer_range(16, 4096, width=args.size[0], height=args.size[1])
    check_integer_range(0, 2**31, seed=args.seed)
    texture_images = [read_image(path).pixels for path in find_images(args.photos)] if args.photos else []
    if args.photos and not texture_images:
        raise InputError(f"{args.photos}: no images in this directory; check the path")
    # The renderer requires three channels of finite, nonnegative values.
    texture_images = [np.nan_to_num(image * np.ones(3, np.float32), posinf=0).clip(0) for image in texture_images]
    render_dataset(args.dir, args.scenes, args.frames, tuple(args.size), args.seed, texture_images, args.moving)
    print(f"Rendered {args.scenes} scenes into {args.dir}")
    return 0
