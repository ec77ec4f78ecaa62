"""Compare how the soft match count and pycolmap rank the operators. Needs the `colmap` extra."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

OPERATORS = "exposure log drago reinhard reinhard_local mantiuk durand chiu clahe btmo bandpass paper svr cnn pyramid"
CROP_SIZE = 384  # Each crop is treated as a whole image.
MAX_KEYPOINTS = 1200  # The same keypoint density as COLMAP's limit of 8192 at 1 megapixel.
PAIR_SETTINGS = {
    "zooms": [0.8, 1.2],
    "size_ratios": [1, 3],
    "slant": 1.3,
    "wide_share": 1,
    "same_light_share": 0.3,
    "blank_share": 0.3,
    "noise": 0.06,
    "megapixels": [CROP_SIZE**2 / 1e6] * 2,
}


def match_with_colmap(images: list[np.ndarray], masks: list[np.ndarray]) -> np.ndarray:
    """Return the (2, N, 2) positions of the matches. It runs in a process of its own, which pycolmap needs."""
    import pycolmap

    pycolmap.logging.minloglevel = 2
    points = []
    descriptors = []
    for image, mask in zip(images, masks):
        options = pycolmap.FeatureExtractionOptions(num_threads=1)
        options.sift.max_num_features = round(MAX_KEYPOINTS * image.size / CROP_SIZE**2)
        keypoints, extracted = pycolmap.FeatureExtractor.create(options).extract_from_uint8_array(image)
        positions = np.array([(keypoint.x - 0.5, keypoint.y - 0.5) for keypoint in keypoints]).reshape(-1, 2)
        is_valid = mask[tuple(positions.round().clip(0, len(mask) - 1).astype(int).T[::-1])]
        points.append(positions[is_valid])
        descriptors.append(np.asarray(extracted.data, np.float32).reshape(-1, 128)[is_valid] / 512)
    if min(map(len, points)) < 2:
        return np.zeros((2, 0, 2))
    angles = np.arccos((descriptors[0] @ descriptors[1].T).clip(0, 1))
    passes = [angles < np.minimum(0.8 * np.partition(angles, 1, axis).take([1], axis), 0.7) for axis in (0, 1)]
    return np.stack([view[indices] for view, indices in zip(points, np.nonzero(passes[0] & passes[1]))])


def count_correct_matches(batch, matches: np.ndarray) -> int:
    import torch

    near, far = torch.from_numpy(matches).float()
    truth = batch.near_to_far.transfer_points(near[None], batch.near.size)
    is_correct = truth.is_valid & ((truth.positions - far).norm(dim=2) < 3 * truth.scales.sqrt())
    return len(np.unique(near[is_correct[0]].round(), axis=0))


def main() -> None:
    import torch
    from hydra.utils import instantiate

    import dotmo
    from dotmo.config import read_group
    from dotmo.data.scenes import list_scene_directories, load_scene
    from dotmo.operators.base import to_bytes
    from dotmo.training.objectives.mapped import Objective
    from dotmo.training.pairs.sampler import PairSampler
    from dotmo.training.pairs.sources import PairSources

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, nargs="?")
    parser.add_argument("scenes", nargs="*")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pairs", type=int, default=20)
    parser.add_argument("--operators", nargs="+", default=OPERATORS.split())
    args = parser.parse_args()
    scenes = [load_scene(directory, 1024, 4) for directory in list_scene_directories(args.root, args.scenes)]
    settings = instantiate(read_group("guidance", "cnn")["tune"]["pairs"] | PAIR_SETTINGS)
    sampler = PairSampler(PairSources(scenes, [1] * len(scenes)), settings, CROP_SIZE, 1, augment=0.5, seed=args.seed)
    objective = Objective({}, instantiate(read_group("consumer", "colmap"), keypoints=MAX_KEYPOINTS), 3 * MAX_KEYPOINTS)
    soft_matches = instantiate(read_group("objective", "soft_matches")["soft_matches"]["loss"])
    table = []
    with torch.no_grad(), ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for name in args.operators:
            operator = dotmo.load(name)
            soft_counts = []
            jobs = []
            for batch in map(sampler.__getitem__, range(args.pairs)):
                pairs = objective.observe(operator, batch)
                images = [to_bytes(output)[0, 0].numpy() for output in pairs.outputs]
                masks = [crops.valid[0].numpy() for crops in pairs.crops]
                jobs.append((batch, pool.submit(match_with_colmap, images, masks)))
                soft_counts.append(soft_matches.count_matches(pairs)[1].item())
            real_counts = [count_correct_matches(batch, future.result()) for batch, future in jobs]
            table.append(np.expm1(np.log1p([soft_counts, real_counts]).mean(1)))
            print(f"{name:<16} soft {table[-1][0]:6.1f}   pycolmap {table[-1][1]:6.1f}", flush=True)
    print(f"Rank correlation: {np.corrcoef(np.argsort(table, 0).argsort(0).T)[0, 1]:.2f}")


if __name__ == "__main__":
    main()
