"""A kernel regressor in random Fourier features (Rahimi and Recht 2007)."""

import math

import torch
from torch import Tensor, nn


class RffRegressor(nn.Module):
    """A linear model on features whose dot products approximate exp(−γ‖x − y‖²)."""

    directions: Tensor
    gamma: Tensor

    def __init__(self, inputs: int, frequencies: int, outputs: int) -> None:
        super().__init__()
        self.register_buffer("directions", torch.randn(inputs, frequencies))
        self.register_buffer("gamma", torch.tensor(1.0))
        self.weight = nn.Parameter(torch.zeros(2 * frequencies, outputs))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def embed(self, features: Tensor) -> Tensor:
        phases = features @ self.directions * (2 * self.gamma).sqrt()
        return torch.cat([phases.cos(), phases.sin()], -1) / math.sqrt(phases.shape[-1])

    def forward(self, embedded: Tensor) -> Tensor:
        return embedded @ self.weight + self.bias
