"""`tone_map` with each classical operator, beside OpenCV's call or pfstmo's program for the same one."""

import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from timing import compare, print_hardware, sample_picture

import dotmo


def pfstmo_peers(folder: Path, picture: np.ndarray) -> dict[str, Callable[[], object]]:
    """With dotmo's settings, on a stream that is already decoded."""
    cv2.imwrite(str(folder / "in.pfm"), picture[..., ::-1])
    (folder / "in.pfs").write_bytes(subprocess.check_output(["pfsinpfm", folder / "in.pfm"]))

    def run(name: str, command: str) -> Callable[[], object]:
        words = command.format(**dotmo.load(name).settings).split()

        def call() -> None:
            with (folder / "in.pfs").open("rb") as stream:
                subprocess.run(words, stdin=stream, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)

        return call

    commands = {
        "drago": "pfstmo_drago03 -b {bias}",
        "reinhard": "pfstmo_reinhard02 --key {key}",
        "reinhard_local": "pfstmo_reinhard02 --scales --phi {sharpening}",  # It refuses our key, which is above 1.
        "durand": "pfstmo_durand02 -s {spatial_sigma} -r {range_sigma}",
        "mantiuk": "pfstmo_mantiuk06 -f {factor}",
    }
    return {name: run(name, command) for name, command in commands.items()}


def opencv_peers(picture: np.ndarray) -> dict[str, Callable[[], object]]:
    """From linear colour to bytes. OpenCV's Reinhard and Mantiuk are other operators."""

    def mapped(operator: cv2.Tonemap) -> np.ndarray:
        return cv2.convertScaleAbs(operator.process(picture), alpha=255)

    exposure, drago, clahe = cv2.createTonemap(2.2), cv2.createTonemapDrago(2.2), cv2.createCLAHE()
    return {
        "exposure": partial(mapped, exposure),
        "drago": partial(mapped, drago),
        "clahe": lambda: clahe.apply(cv2.cvtColor(mapped(exposure), cv2.COLOR_RGB2GRAY)),
    }


def main() -> None:
    print_hardware("cpu")
    for size in ((480, 640), (1080, 1920)):
        picture = sample_picture(*size)
        with TemporaryDirectory() as folder:
            peers = {"OpenCV": opencv_peers(picture), "pfstmo": pfstmo_peers(Path(folder), picture)}
            for name in dict.fromkeys([*peers["OpenCV"], *peers["pfstmo"], "log", "chiu", "btmo"]):
                own = {f"{name}, {size[0]} rows": partial(dotmo.tone_map, picture, dotmo.load(name))}
                compare(own | {f"  {peer}": calls[name] for peer, calls in peers.items() if name in calls}, "cpu", 3)


if __name__ == "__main__":
    main()
