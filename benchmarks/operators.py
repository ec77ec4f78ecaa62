"""Whole operators on 1080p tensors, `tone_map` beside OpenCV, and θ optimisation for 5000 samples."""

import argparse
from functools import partial

import cv2
import numpy as np
import torch
from hydra.utils import instantiate
from timing import compare, print_hardware, sample_picture

import dotmo
from dotmo.config import read_group
from dotmo.data.scenes import Scene
from dotmo.training.svr.targets import crop_filter_inputs, optimize_offsets


def beside_opencv(device: str) -> None:
    operator, large, small = dotmo.load(), sample_picture(1080, 1920), sample_picture(480, 640)
    peers = {
        "Drago": partial(cv2.createTonemapDrago(2.2).process, large),
        "SIFT": partial(cv2.SIFT_create().detectAndCompute, dotmo.tone_map(small, "exposure"), None),
    }
    for picture, (name, peer) in zip((large, small), peers.items()):
        own = partial(dotmo.tone_map, picture, operator, device=device)
        times = compare({f"tone_map, {len(picture)} rows": own, f"OpenCV's {name}": peer}, device, 9)
        (ours, _), (theirs, _) = times.values()
        print(f"tone_map takes {ours / theirs:.2f}× its time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    print_hardware(device)
    picture, batch = sample_picture(1080, 1920), 8 if device == "cuda" else 1
    frames = torch.from_numpy(picture).permute(2, 0, 1).expand(batch, -1, -1, -1).contiguous().to(device)
    names = ("pyramid", "cnn", "svr", "paper", "bandpass", "drago")
    functions = {f"{name}, batch of {batch}": partial(dotmo.load(name).to(device), frames) for name in names}
    compare(functions, device, 9)
    beside_opencv(device)

    paper, rng = dotmo.load("paper"), np.random.default_rng(0)
    scene = Scene("", [], [picture[..., channel % 3].copy() for channel in range(4)], [np.eye(3)] * 4, [1] * 4)
    crops = crop_filter_inputs(paper, scene, rng.uniform(30, 1000, (1250, 2))).to(device)
    settings = instantiate(read_group("guidance", "paper")["targets"])
    optimise = partial(optimize_offsets, paper.to(device), crops, settings, torch.Generator())
    compare({"θ for 1250 locations × 4 lightings": optimise}, device, 1)


if __name__ == "__main__":
    main()
