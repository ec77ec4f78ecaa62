"""End-to-end training of an operator through the filter and SIFT."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

import lightning as L
import torch
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor

from dotmo.errors import InputError, check_integer_range, check_range
from dotmo.operators.base import Operator
from dotmo.training.checkpoints import BestCheckpoint
from dotmo.training.graphs import capture_step_graph
from dotmo.training.monitor import log_validation
from dotmo.training.objectives.mapped import Objective
from dotmo.training.pairs.batch import PairBatch
from dotmo.training.pairs.sampler import PairSampler
from dotmo.training.pairs.settings import PairSettings
from dotmo.training.validation import Validator

WARM_UP_STEPS = 20


@dataclass(frozen=True)
class TuneSettings:
    """The `guidance.tune` section of the configuration.

    Attributes:
        steps: Number of optimizer steps.
        batch_size: Crop pairs per step and process.
        workers: Number of data loader processes.
        cuda_graph: Whether to replay the step as a CUDA graph when training on one GPU.
        optimiser: Builds the optimizer from the parameters and the learning rate.
        learning_rate: Peak learning rate.
        crop: Crop size in pixels.
        keypoints: Maximum number of soft keypoints per crop.
        augment: Probability that a view is degraded.
        spectrum_pull: Weight of the spectrum regularizer. None means 1, or 0 if a loss counts keypoints.
        validate_every: Number of steps between validations and checkpoints.
        width: If set, the network is first pruned to this number of channels.
        pairs: Distribution of the training pairs.
    """

    steps: int
    batch_size: int
    workers: int
    cuda_graph: bool
    optimiser: Callable[[Iterable[Tensor], float], torch.optim.Optimizer]
    learning_rate: float
    crop: int
    keypoints: int
    augment: float
    spectrum_pull: float | None
    validate_every: int
    width: int | None
    pairs: PairSettings

    def __post_init__(self) -> None:
        check_integer_range(0, 10**9, steps=self.steps)
        check_integer_range(1, 4096, batch_size=self.batch_size)
        if self.batch_size % (crop_count := self.pairs.crops_per_picture):
            raise InputError(
                f"batch_size={self.batch_size}: give a multiple of pairs.crops_per_picture, which is {crop_count}"
            )
        check_integer_range(0, 256, workers=self.workers)
        check_integer_range(32, 10**4, crop=self.crop, keypoints=self.keypoints)
        check_integer_range(1, 10**9, validate_every=self.validate_every)
        check_range(0, 1, learning_rate=self.learning_rate, augment=self.augment)
        check_range(0, 1000, spectrum_pull=self.spectrum_pull or 0)


class TuningModule(L.LightningModule):
    """Minimizes the objective, and keeps the weights with the highest validation `merit` in `progress`.

    Args:
        operator: The operator to train in place.
        objective: The losses.
        settings: The schedule and the optimizer.
        sampler: Source of training batches.
        validator: Scores the operator on rank 0.
        checkpoint_path: Written after every validation.
    """

    def __init__(
        self,
        operator: Operator,
        objective: Objective,
        settings: TuneSettings,
        sampler: PairSampler,
        validator: Validator,
        checkpoint_path: Path,
    ) -> None:
        super().__init__()
        self.operator = operator
        self.objective = objective
        self.settings = settings
        self.sampler = sampler
        self.validator = validator
        self.checkpoint_path = checkpoint_path
        self.progress = BestCheckpoint()
        self.first_step = 0
        self.compute_losses: Callable[[PairBatch], Any] = partial(objective, operator)

    def on_fit_start(self) -> None:
        if self.settings.cuda_graph and self.device.type == "cuda" and self.trainer.world_size == 1:
            example = move_data_to_device(self.sampler[0], self.device)
            self.compute_losses = capture_step_graph(self.operator, self.objective, example, self.trainer.precision)

    def configure_optimizers(self) -> Any:
        optimizer = self.settings.optimiser(self.operator.parameters(), self.settings.learning_rate)
        steps = self.settings.steps

        def compute_learning_rate_factor(step: int) -> float:
            """Warm up linearly, and decay linearly to 0 over the second half."""
            return min((step + 1) / WARM_UP_STEPS, 1, 2 * (1 - step / steps))

        schedule = {
            "scheduler": torch.optim.lr_scheduler.LambdaLR(optimizer, compute_learning_rate_factor),
            "interval": "step",
        }
        return {"optimizer": optimizer, "lr_scheduler": schedule}

    def train_dataloader(self) -> Any:
        world_size = self.trainer.world_size
        first_index = self.first_step * world_size + self.global_rank
        pin_memory = self.device.type == "cuda"
        return self.sampler.create_loader(first_index, world_size, self.settings.workers, pin_memory)

    def training_step(self, batch: PairBatch, batch_index: int) -> Tensor:
        total, losses = self.compute_losses(batch)
        self.log_dict({f"loss/{name}": loss for name, loss in losses.items()}, batch_size=self.settings.batch_size)
        return total

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        gradients = [parameter.grad for parameter in self.operator.parameters() if parameter.grad is not None]
        self.log("optimizer/gradient_norm", torch.nn.utils.get_total_norm(gradients))  # Before clipping.
        # A tensor on the CPU, since Lightning would wait for the GPU to copy a float there.
        self.log("optimizer/learning_rate", torch.tensor(optimizer.param_groups[0]["lr"]))

    def _run_validation(self) -> None:
        scores = self.validator(self.operator.eval(), self.device)
        self.progress.before = self.progress.before or scores
        if scores["merit"] > self.progress.scores.get("merit", -1):
            self.progress.scores = {**scores, "step": self.global_step}
            self.progress.weights = deepcopy(self.operator.state_dict())
        log_validation(cast(Any, self.logger).experiment, self.operator, self.validator, scores, self.global_step)
        self.operator.train()

    def on_train_start(self) -> None:
        if self.trainer.is_global_zero and not self.progress.scores:
            self._run_validation()

    def on_train_batch_end(self, *_: Any) -> None:
        if self.global_step % self.settings.validate_every == 0 or self.global_step == self.settings.steps:
            if self.trainer.is_global_zero:
                self._run_validation()
            self.trainer.save_checkpoint(self.checkpoint_path)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.progress.write_to(checkpoint)
