"""Commands as whole processes, beside plain scripts. Needs GNU time, and the `colmap` and `raw` extras."""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from timing import print_hardware, run_process, sample_picture

from dotmo.io.color import encode_srgb

DOTMO = [sys.executable, "-m", "dotmo"]
PARTS = ("video", "many", "small", "photographs", "huge", "commands")
OPENCV = """
import cv2, pathlib, sys
drago = cv2.createTonemapDrago(2.2)
for path in pathlib.Path(sys.argv[1]).iterdir():
    mapped = drago.process(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))
    cv2.imwrite(f"{sys.argv[2]}/{path.stem}.png", cv2.convertScaleAbs(mapped, alpha=255))
"""
RAWPY = """
import cv2, pathlib, rawpy, sys
for path in pathlib.Path(sys.argv[1]).iterdir():
    developed = rawpy.imread(str(path)).postprocess()
    cv2.imwrite(f"{sys.argv[2]}/{path.stem}.png", cv2.cvtColor(developed, cv2.COLOR_RGB2GRAY))
"""
MATCHING = """
import cv2, numpy as np, sys
drago, sift = cv2.createTonemapDrago(2.2), cv2.SIFT_create()
pictures = [cv2.imread(path, cv2.IMREAD_UNCHANGED) for path in sys.argv[1:]]
images = [cv2.convertScaleAbs(drago.process(picture), alpha=255) for picture in pictures]
(a, first), (b, second) = (sift.detectAndCompute(image, None) for image in images)
matches = [m for m, n in cv2.BFMatcher().knnMatch(first, second, 2) if m.distance < 0.8 * n.distance]
points = np.array([(a[m.queryIdx].pt, b[m.trainIdx].pt) for m in matches])
cv2.findHomography(points[:, 0], points[:, 1], cv2.USAC_MAGSAC)
"""
EXTRACTION = """
import os, pycolmap, sys
pycolmap.extract_features(f"{sys.argv[2]}/database.db", sys.argv[1], extraction_options={"num_threads": os.cpu_count()})
"""


def write_dng(path: Path, picture: np.ndarray) -> None:
    import tifffile  # gpu.py shares this file, and runs without the developer tools.

    mosaic = (2000 * picture[..., 1] / picture.mean()).clip(0, 65535).astype(np.uint16)
    # A 2×2 Bayer pattern, and the DNG version.
    tags = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2)), (50706, "B", 4, (1, 4, 0, 0))]
    tifffile.imwrite(path, mosaic, photometric="cfa", extratags=tags, metadata=None)


def make_folder(folder: Path, count: int, height: int, width: int, suffix: str = ".hdr") -> Path:
    folder.mkdir()
    picture, first = sample_picture(height, width), folder / f"0{suffix}"
    if suffix == ".jpg":
        picture = cv2.convertScaleAbs(encode_srgb((0.18 * picture / picture.mean()).clip(0)), alpha=255)
    if suffix == ".dng":
        write_dng(first, picture)
    else:
        cv2.imwrite(str(first), picture)
    for index in range(1, count):
        (folder / f"{index}{suffix}").hardlink_to(first)
    return folder


@dataclass
class Bench:
    root: Path
    device: str

    def map(self, name: str, folder: Path, repeats: int = 1) -> float:
        command = [*DOTMO, "map", folder, self.root / "out", "--overwrite", "--device", self.device]
        return run_process(f"dotmo map, {name}", command, repeats)

    def beside(self, name: str, folder: Path, peer: str, script: str, repeats: int = 1) -> None:
        ours = self.map(name, folder, repeats)
        theirs = run_process(f"  {peer}", [sys.executable, "-c", script, folder, self.root / "out"], repeats)
        print(f"  dotmo takes {ours / theirs:.2f}× its time")

    def video(self) -> None:
        self.beside("48 × 1080p", make_folder(self.root / "48", 48, 1080, 1920), "OpenCV's Drago", OPENCV, 3)

    def many(self) -> None:
        self.map("480 × 1080p", make_folder(self.root / "480", 480, 1080, 1920))

    def small(self) -> None:
        self.beside("one file of 640×480", make_folder(self.root / "one", 1, 480, 640), "OpenCV's Drago", OPENCV, 3)
        self.beside("5000 × 320×240", make_folder(self.root / "small", 5000, 240, 320), "OpenCV's Drago", OPENCV)

    def photographs(self) -> None:
        jpegs = make_folder(self.root / "jpegs", 6, 4000, 6000, ".jpg")
        self.beside("6 JPEGs of 24 megapixels", jpegs, "pycolmap's extraction", EXTRACTION)
        self.beside("4 DNGs of 24 megapixels", make_folder(self.root / "raw", 4, 4000, 6000, ".dng"), "rawpy", RAWPY)

    def huge(self) -> None:
        for side in (5000, 7071, 10_000):
            self.map(f"{side**2 / 1e6:.0f} megapixels", make_folder(self.root / str(side), 1, side, side))

    def commands(self) -> None:
        run_process("dotmo --help", [*DOTMO, "--help"], 9)
        for height, width in ((480, 640), (1080, 1920)):
            pair = sorted(make_folder(self.root / f"pair{height}", 2, height, width).iterdir())
            run_process(f"dotmo match, {width}×{height}", [*DOTMO, "match", *pair, "--device", self.device], 3)
            run_process("  OpenCV's Drago, SIFT and RANSAC", [sys.executable, "-c", MATCHING, *pair], 3)
        settings = [f"output={self.root / 'run'}", f"cache={self.root / 'cache'}", f"device={self.device}"]
        run_process("dotmo evaluate", [*DOTMO, "evaluate", *settings], 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()
    print_hardware(args.device)
    for part in args.parts:
        with TemporaryDirectory() as scratch:
            getattr(Bench(Path(scratch), args.device), part)()


if __name__ == "__main__":
    main()
