"""A whole training run: regression where the operator has an SVR, then tuning, then search."""

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import lightning as L
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from dotmo.errors import InputError, get_first_line
from dotmo.io.models import ModelFile, read_model, write_model
from dotmo.operators.base import Operator
from dotmo.operators.bilateral import SvrOperator
from dotmo.sift.consumer import Consumer
from dotmo.training.checkpoints import BestCheckpoint, VersionedCheckpointIO, make_resume_error
from dotmo.training.dataset import TrainingData
from dotmo.training.launch import create_cluster_plugins, validate_launcher
from dotmo.training.monitor import StepProgressBar, log_validation
from dotmo.training.objectives.mapped import Objective, Term
from dotmo.training.objectives.spectrum import compute_spectrum_loss
from dotmo.training.pairs.sampler import PairSampler
from dotmo.training.points.consumer import PointConsumer
from dotmo.training.pruning import prune_channels
from dotmo.training.search import search_settings
from dotmo.training.svr.regression import SampleCache, fit_regression
from dotmo.training.svr.solver import SvrSettings
from dotmo.training.svr.targets import TargetSettings
from dotmo.training.tuning import TuneSettings, TuningModule
from dotmo.training.validation import Validator

CHECKPOINT_FILE_NAME = "last.ckpt"
REGRESSED_FILE_NAME = "regressed.safetensors"
PRUNING_PAIR_COUNT = 40


@dataclass
class Recipe:
    """The stages of a run and their settings. A stage whose settings are None or empty is skipped.

    Attributes:
        seed: Of the training data and the regression.
        trainer: Arguments of `lightning.Trainer`.
        consumer: The feature that the output is for.
        terms: The tuning losses, by name.
        targets: Settings of the SVR's θ targets.
        svr: Settings of the SVR.
        tune: Settings of end-to-end tuning.
        choices: Candidate values of the settings to search.
        rounds: Number of search passes.
        validation_seed: Of the validation views.
    """

    seed: int
    trainer: Mapping[str, Any]
    consumer: Consumer | PointConsumer
    terms: Mapping[str, Term]
    targets: TargetSettings | None = None
    svr: SvrSettings | None = None
    tune: TuneSettings | None = None
    choices: Mapping[str, Sequence[float]] = field(default_factory=dict)
    rounds: int = 1
    validation_seed: int = 0

    def build_objective(self, tune: TuneSettings) -> Objective:
        """Return the sum of `terms`, with the spectrum regularizer if its weight is not 0."""
        counts_keypoints = any(term.counts_keypoints for term in self.terms.values())
        spectrum_weight = float(not counts_keypoints) if tune.spectrum_pull is None else tune.spectrum_pull
        spectrum = {"spectrum": Term(spectrum_weight, compute_spectrum_loss)} if spectrum_weight else {}
        return Objective({**self.terms, **spectrum}, self.consumer, tune.keypoints, tune.pairs.crops_per_picture)


def _create_trainer(recipe: Recipe, run_directory: Path) -> L.Trainer:
    plugins: list[Any] = [VersionedCheckpointIO(), *create_cluster_plugins(recipe.trainer)]
    try:
        trainer = L.Trainer(
            **recipe.trainer,
            max_steps=recipe.tune.steps if recipe.tune else 0,
            logger=TensorBoardLogger(run_directory, "tensorboard", "", default_hp_metric=False),
            callbacks=[StepProgressBar()] if recipe.trainer.get("enable_progress_bar", True) else [],
            plugins=plugins,
            use_distributed_sampler=False,
            enable_checkpointing=False,
            enable_model_summary=False,
        )
    except (ValueError, TypeError, MisconfigurationException) as error:
        raise InputError(f"trainer: {get_first_line(error)}; check the trainer.* settings") from None
    validate_launcher(trainer)
    return trainer


def _recompute_scores(module: TuningModule, device: torch.device) -> None:
    """Score the initial and the best weights of a format 1 checkpoint, which keeps only the best step's index."""
    best = module.progress
    initial_scores = module.validator(module.operator, device)
    module.operator.load_state_dict(best.weights)
    best_scores = module.validator(module.operator, device)
    best.scores = best_scores | best.scores
    # If the initial weights are no longer shipped, the best weights replace them, and `before` names their step.
    best.before = best.scores if initial_scores == best_scores else initial_scores


def _fit_module(module: TuningModule, trainer: L.Trainer) -> None:
    """Train `module`, resuming from its checkpoint if that exists."""
    resume_path = module.checkpoint_path if module.checkpoint_path.exists() else None
    if resume_path:
        checkpoint = VersionedCheckpointIO().load_checkpoint(resume_path)
        module.progress = BestCheckpoint.read_from(checkpoint)
        module.first_step = checkpoint["global_step"]
        try:
            if trainer.is_global_zero and "merit" not in module.progress.scores:
                _recompute_scores(module, trainer.strategy.root_device)
            module.load_state_dict(checkpoint["state_dict"])
        except RuntimeError as error:
            raise make_resume_error(resume_path, error) from None
    trainer.fit(module.train(), ckpt_path=resume_path)


def train(
    operator: Operator, data: TrainingData, recipe: Recipe, run_directory: Path, cache: SampleCache
) -> tuple[Operator, dict[str, Any]] | None:
    """Run the stages of `recipe`, resuming any interrupted run in `run_directory`.

    Args:
        operator: The initial operator. It may be modified.
        data: The training and validation data.
        recipe: The stages and their settings.
        run_directory: Receives the checkpoint, the regressed model and the TensorBoard logs.
        cache: SVR samples that earlier runs of this process computed.

    Returns:
        On rank 0, the best operator and a report with its `before` and `after` scores. None on other ranks.
    """
    trainer = _create_trainer(recipe, run_directory)
    logger = cast(TensorBoardLogger, trainer.logger)
    device = trainer.strategy.root_device
    tune = recipe.tune
    # Validation views differ in scale as a typical wide training pair does.
    size_ratio = tune.pairs.size_ratios[1] ** tune.pairs.wide_share if tune else 1
    validator = Validator(data.validation, recipe.consumer, size_ratio, recipe.validation_seed)
    initial_operator = deepcopy(operator.to(device))
    best = BestCheckpoint()
    report: dict[str, Any] = {}
    if has_regression := isinstance(operator, SvrOperator) and recipe.targets and recipe.svr:
        if (regressed_path := run_directory / REGRESSED_FILE_NAME).exists():
            operator.load_state_dict(read_model(regressed_path).weights)
        elif trainer.is_global_zero:  # DDP broadcasts the result to the other ranks.
            if not (scenes := data.sources.aligned_scenes):
                raise InputError(
                    "regression needs a scene of aligned frames; use experiment=finetune, or give init=svr"
                )
            report |= fit_regression(operator, scenes, recipe.targets, recipe.svr, recipe.seed, logger, cache)
            write_model(regressed_path, ModelFile(operator.settings, operator.state_dict()))
    if tune and tune.steps:
        sampler = PairSampler(data.sources, tune.pairs, tune.crop, tune.batch_size, tune.augment, recipe.seed)
        if tune.width is not None:
            batches = (sampler[index] for index in range(math.ceil(PRUNING_PAIR_COUNT / tune.batch_size)))
            operator = prune_channels(operator, tune.width, batches)
        objective = recipe.build_objective(tune)
        module = TuningModule(
            operator.requires_grad_(), objective, tune, sampler, validator, run_directory / CHECKPOINT_FILE_NAME
        )
        _fit_module(module, trainer)
        best = module.progress
    if not trainer.is_global_zero:
        return None
    operator.to(device).eval().requires_grad_(False).load_state_dict(best.weights or operator.state_dict())
    changed_before_tuning = has_regression or (tune and tune.width)
    before = validator(initial_operator, device) if changed_before_tuning or not best.before else best.before
    after = best.scores or (validator(operator, device) if has_regression else before)
    if recipe.choices:
        operator, after = search_settings(operator, after, recipe.choices, recipe.rounds, validator, device, logger)
    if not best.scores:
        log_validation(logger.experiment, operator, validator, after, 0)
    logger.finalize("success")
    return operator, report | after | {"before": before, "after": after, "validated_on": data.validated_on}
