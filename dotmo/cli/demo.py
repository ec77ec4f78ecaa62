"""Map and match a bundled day/night pair, beside the best single exposure."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

DEMO_SCENE = "street_1_0"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("dir", type=Path, nargs="?", default=Path("dotmo-demo"), help="default: dotmo-demo")


def run(args: Namespace) -> int:
    import numpy as np

    from dotmo.api import tone_map
    from dotmo.data.scenes import SAMPLES, load_scene, moved_views
    from dotmo.data.warps import Motion
    from dotmo.evaluation.two_view import match_images
    from dotmo.features.extractor import load_extractor
    from dotmo.io.ownership import check_overwrite, write_owned_figure

    output_path = args.dir / "matches.png"
    check_overwrite(output_path)
    views = moved_views(load_scene(SAMPLES / DEMO_SCENE, 1024, frames=2), Motion(), np.random.default_rng(0))
    visualizations = []
    for label, operator in (("best exposure", "exposure"), ("dotmo", None)):
        result = match_images([tone_map(view.luma, operator) for view in views], load_extractor("sift"))
        print(f"{label:>13}: {result}")
        visualizations.append(result.draw(label))
    write_owned_figure(output_path, np.vstack(visualizations))
    print(f"Picture: {output_path}")
    return 0
