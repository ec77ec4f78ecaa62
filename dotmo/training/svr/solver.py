"""ε-support-vector regression on random Fourier features, and its cross-validation."""

from dataclasses import dataclass
from itertools import product

import lightning as L
import torch
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import Tensor

from dotmo.errors import check_integer_range
from dotmo.guidance.rff import RffRegressor


class SvrModule(L.LightningModule):
    """Minimizes ½‖w‖² + C Σ max(0, |y − wᵀψ − b| − ε) for K independent problems, one ADMM step per batch.

    Args:
        embedded: (N, D) random Fourier features ψ.
        targets: (N, K) values y.
        training_mask: (N, K); 1 where a sample is in the problem's training set, else 0.
        cost: (K,) values of C.
        epsilon: (K,) values of ε.
    """

    def __init__(self, embedded: Tensor, targets: Tensor, training_mask: Tensor, cost: Tensor, epsilon: Tensor) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.feature_mean = embedded.mean(0)
        self.left_vectors, singular_values, self.right_vectors = torch.linalg.svd(
            embedded - self.feature_mean, full_matrices=False
        )
        self.targets = targets
        self.training_mask = training_mask
        self.epsilon = epsilon
        target_mean = (targets * training_mask).sum(0) / training_mask.sum(0)
        # The largest change of a residual in one step. ADMM's penalty parameter is C divided by this.
        self.max_step = ((targets - target_mean).abs() * training_mask).sum(0) / training_mask.sum(0) / 2 + 1e-9
        self.singular_values = singular_values[:, None]
        self.shrinkage = self.singular_values / (self.singular_values**2 + self.max_step / cost)
        self.proximal_targets = target_mean.expand_as(targets)  # The initial value must not depend on held-out targets.
        self.dual = torch.zeros_like(targets)

    def configure_optimizers(self) -> None:
        return None

    def training_step(self, batch: object, index: int) -> None:
        self.coefficients = self.shrinkage * (self.left_vectors.T @ self.proximal_targets)
        self.intercept = self.proximal_targets.mean(0)
        self.predictions = self.left_vectors @ (self.singular_values * self.coefficients) + self.intercept
        residual = self.predictions - self.targets + self.dual
        self.dual = (
            (residual - residual.clamp(-self.epsilon, self.epsilon))
            .clamp_(-self.max_step, self.max_step)
            .mul_(self.training_mask)
        )
        self.proximal_targets = self.targets + residual - 2 * self.dual
        if self.logger:
            error = ((self.predictions - self.targets).abs() - self.epsilon).clamp_min(0).mean()
            self.logger.log_metrics({"svr/epsilon_loss": error.item()}, index)

    def solve(self, steps: int, logger: Logger | None = None) -> "SvrModule":
        """Run `steps` ADMM iterations; return self."""
        # The accelerator setting moves nothing: the tensors stay on their own device.
        trainer = L.Trainer(
            accelerator="cpu",
            devices=1,
            plugins=[LightningEnvironment()],
            max_epochs=1,
            logger=logger or False,
            log_every_n_steps=1,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        with torch.enable_grad():  # Lightning would leave gradients switched on for the caller.
            trainer.fit(self, range(steps))
        return self

    def get_weight_and_bias(self) -> tuple[Tensor, Tensor]:
        """Return the (D, K) weight and the (K,) bias of the solution."""
        weight = self.right_vectors.T @ self.coefficients
        return weight, self.intercept - self.feature_mean @ weight


@dataclass(frozen=True)
class SvrSettings:
    """The `guidance.svr` section of the configuration.

    Attributes:
        samples: Maximum number of training samples.
        folds: Number of cross-validation folds.
        steps: ADMM iterations in cross-validation. The final fit takes five times as many.
        log2_costs: Candidates for log2(C).
        log2_epsilons: Candidates for log2(ε).
        gammas: Candidates for the RBF kernel's γ.
    """

    samples: int
    folds: int
    steps: int
    log2_costs: list[float]
    log2_epsilons: list[float]
    gammas: list[float]

    def __post_init__(self) -> None:
        check_integer_range(2, 10**6, samples=self.samples, folds=self.folds, steps=self.steps)


def assign_folds(scene_ids: Tensor, location_ids: Tensor, fold_count: int) -> Tensor:
    """Return the (N,) fold index of each sample.

    Samples are grouped by scene if there are `fold_count` scenes, and otherwise by key location, since all
    lightings of a location share one target.
    """
    groups = scene_ids if len(scene_ids.unique()) >= fold_count else location_ids
    return groups.unique(return_inverse=True)[1] % fold_count


@torch.no_grad()
def fit_svr(
    regressor: RffRegressor,
    features: Tensor,
    targets: Tensor,
    folds: Tensor,
    settings: SvrSettings,
    logger: Logger | None = None,
) -> dict[str, float]:
    """Cross-validate γ, and C and ε per output, then fit `regressor` in place on all samples.

    Args:
        regressor: Receives γ, the weight and the bias.
        features: (N, F) standardized features.
        targets: (N, K) values to predict.
        folds: (N,) fold index of each sample.
        settings: The candidate hyperparameters and the number of iterations.
        logger: Receives the loss of the final fit.

    Returns:
        `gamma`, and each output's C, ε and cross-validated R².
    """
    output_count = targets.shape[1]
    fold_ids = folds.unique()
    grid = 2 ** features.new_tensor(list(product(settings.log2_costs, settings.log2_epsilons)))
    held_out = (folds[:, None] == fold_ids)[:, :, None, None].expand(-1, -1, len(grid), output_count)
    all_targets = targets[:, None, None].expand(held_out.shape).flatten(1)
    cost, epsilon = (column[:, None].expand(held_out.shape[1:]).flatten() for column in grid.T)
    errors = []
    for gamma in settings.gammas:
        regressor.gamma.fill_(gamma)
        module = SvrModule(regressor.embed(features), all_targets, (~held_out).flatten(1).float(), cost, epsilon)
        squared_errors = (module.solve(settings.steps).predictions - all_targets).square().view(held_out.shape)
        errors.append((squared_errors * held_out).sum(1).mean(0) / (targets.var(0, correction=0) + 1e-12))
    min_errors, best_grid_indices = torch.stack(errors).min(1)
    gamma_index = int(min_errors.sum(1).argmin())
    regressor.gamma.fill_(settings.gammas[gamma_index])
    cost, epsilon = grid[best_grid_indices[gamma_index]].T
    module = SvrModule(regressor.embed(features), targets, torch.ones_like(targets), cost, epsilon)
    weight, bias = module.solve(5 * settings.steps, logger).get_weight_and_bias()
    regressor.weight.copy_(weight)
    regressor.bias.copy_(bias)
    report = {"gamma": settings.gammas[gamma_index]}
    for name, values in (("C", cost), ("epsilon", epsilon), ("R2", 1 - min_errors[gamma_index])):
        report |= {f"theta{output + 1}_{name}": value for output, value in enumerate(values.tolist())}
    return report
