"""The paper's guidance: SIFT of every 16×16 patch, through a kernel regressor, to θ1 and θ2."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dotmo.errors import InputError, check_integer_range, check_range
from dotmo.guidance.patch_sift import PATCH, sift_cells
from dotmo.guidance.rff import RffRegressor

SIFT_LENGTH, CUES = 128, 3


class SvrGuidance(nn.Module):
    """The regressor works in units that run from 0 to 1 over each θ's range.

    `repaired` normalises the SIFT and adds level and contrast to it, spaces the units
    logarithmically, interpolates between patches, and adds a map of gain.
    """

    bounds: Tensor
    start: Tensor
    feature_mean: Tensor
    feature_scale: Tensor

    def __init__(
        self,
        start: tuple[float, float],
        theta1_range: Sequence[float],
        theta2_range: Sequence[float],
        frequencies: int,
        repaired: bool,
    ) -> None:
        super().__init__()
        check_integer_range(1, 16384, frequencies=frequencies)
        for name, span in (("theta1_range", theta1_range), ("theta2_range", theta2_range)):
            if len(span) != 2 or not span[0] < span[1]:
                raise InputError(f"{name}={span}: give [low, high]")
            check_range(1e-6, 1e3, **{f"{name}[{index}]": end for index, end in enumerate(span)})
        self.repaired, inputs = repaired, SIFT_LENGTH + CUES * repaired
        bounds, thetas = torch.tensor([theta1_range, theta2_range]).T.float(), torch.tensor(start).float()
        bounds, thetas = (bounds.log(), thetas.log()) if repaired else (bounds, thetas)
        self.register_buffer("bounds", bounds, persistent=False)
        self.register_buffer("start", (thetas - bounds[0]) / (bounds[1] - bounds[0]), persistent=False)
        self.register_buffer("feature_mean", torch.zeros(inputs))
        self.register_buffer("feature_scale", torch.ones(inputs))
        self.regressor = RffRegressor(inputs, frequencies, 2)
        # There are no targets for the gain, so only tuning moves it.
        self.gain_weight = nn.Parameter(torch.zeros(2 * frequencies, 1)) if repaired else None

    def describe(self, patches: Tensor) -> Tensor:
        """(N, 16, 16) patches of the filter's input to raw features."""
        cells = sift_cells(patches)
        if not self.repaired:
            return cells
        spread, level = torch.std_mean(patches, (1, 2))
        cues = torch.stack([level, (spread + 5e-3).log(), (cells.sum(1) + 1e-3).log()], 1)
        return torch.cat([cells / (cells.norm(dim=1, keepdim=True) + 1e-3), cues], 1)

    def fit_standardisation(self, features: Tensor) -> None:
        """The SIFT as a whole gets unit variance, and so does each cue."""
        variance, mean = torch.var_mean(features, 0)
        variance[:SIFT_LENGTH] = variance[:SIFT_LENGTH].sum()
        self.feature_mean.copy_(mean)
        self.feature_scale.copy_((variance + 1e-12).sqrt())

    def standardise(self, features: Tensor) -> Tensor:
        return (features - self.feature_mean) / self.feature_scale

    def to_thetas(self, offsets: Tensor) -> Tensor:
        """(..., 2) offsets from the start, in units, to θ1 and θ2."""
        thetas = torch.lerp(self.bounds[0], self.bounds[1], (self.start + offsets).clamp(0, 1))
        return thetas.exp() if self.repaired else thetas

    def forward(self, signal: Tensor) -> dict[str, Tensor]:
        height, width = signal.shape[-2:]
        padded = F.pad(signal, [0, -width % PATCH, 0, -height % PATCH], "replicate")
        patches = padded[:, 0].unfold(1, PATCH, PATCH).unfold(2, PATCH, PATCH)
        embedded = self.regressor.embed(self.standardise(self.describe(patches.flatten(0, 2))))
        values = self.to_thetas(self.regressor(embedded))
        if self.gain_weight is not None:
            values = torch.cat([values, torch.tanh(embedded @ self.gain_weight).exp()], 1)
        grid = values.unflatten(0, patches.shape[:3]).permute(0, 3, 1, 2).contiguous()
        maps = F.interpolate(grid, scale_factor=PATCH, mode="bilinear" if self.repaired else "nearest")
        return dict(zip(("theta1", "theta2", "gain"), maps[..., :height, :width].split(1, 1)))
