"""The paper's training: compute θ targets in every scene, then fit the SVR to them."""

from collections.abc import Sequence

import torch
from lightning.pytorch.loggers import TensorBoardLogger
from tqdm import tqdm

from dotmo.data.scenes import Scene
from dotmo.errors import InputError
from dotmo.operators.bilateral import SvrOperator
from dotmo.training.svr.solver import SvrSettings, assign_folds, fit_svr
from dotmo.training.svr.targets import Samples, TargetSettings, compute_scene_samples

SampleCache = dict[object, Samples | None]


def fit_regression(
    operator: SvrOperator,
    scenes: Sequence[Scene],
    targets: TargetSettings,
    svr: SvrSettings,
    seed: int,
    logger: TensorBoardLogger,
    cache: SampleCache,
) -> dict[str, float]:
    """Fit the guidance regressor of `operator` in place.

    Args:
        operator: The operator to fit.
        scenes: Aligned training scenes.
        targets: Settings of the θ targets.
        svr: Settings of the solver and its cross-validation.
        seed: Of the sample selection and the targets' SGD.
        logger: Receives the losses, the targets' histograms and the selected hyperparameters.
        cache: Samples by scene. They do not depend on other scenes, so leave-one-out folds share them.

    Returns:
        The number of samples, the selected hyperparameters and the cross-validated R².
    """
    samples_by_scene = []
    for scene in tqdm(scenes, "θ targets", disable=None):
        key = (tuple(scene.paths), repr(operator.settings), targets, seed)
        if key not in cache:
            cache[key] = compute_scene_samples(operator, scene, targets, seed)
        if samples := cache[key]:
            samples_by_scene.append(samples)
    if sum(samples.location_count for samples in samples_by_scene) < 2 * svr.folds:
        raise InputError("too few keypoints recur across the lightings; train on larger frames or more textured scenes")
    features = torch.cat([samples.features for samples in samples_by_scene])
    offsets = torch.cat([samples.offsets for samples in samples_by_scene])
    scene_ids = torch.cat(
        [torch.full((len(samples.offsets),), index) for index, samples in enumerate(samples_by_scene)]
    )
    location_ids = torch.cat(
        [torch.arange(len(samples.offsets)) % samples.location_count for samples in samples_by_scene]
    )
    indices = torch.randperm(len(features), generator=torch.Generator().manual_seed(seed))[: svr.samples]
    folds = assign_folds(scene_ids[indices], (scene_ids * targets.samples + location_ids)[indices], svr.folds)
    guidance = operator.guidance
    guidance.fit_standardisation(features[indices])
    report = fit_svr(
        guidance.regressor,
        guidance.standardise(features[indices]),
        offsets[indices],
        folds.to(features.device),
        svr,
        logger,
    )
    for step, loss in enumerate(torch.tensor([samples.losses for samples in samples_by_scene]).mean(0).tolist()):
        logger.log_metrics({"targets/loss": loss}, step)
    for index, thetas in enumerate(guidance.to_thetas(offsets).T.cpu()):
        logger.experiment.add_histogram(f"targets/theta{index + 1}", thetas, 0)
    logger.log_metrics({f"svr/{name}": value for name, value in report.items()}, 0)
    return {"samples": len(indices), **report}
