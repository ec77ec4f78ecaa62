"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each weight matrix's gradient covariances."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.92
SECOND_MOMENT_DECAY = 0.99
BASIS_UPDATE_INTERVAL = 10


def _compute_eigenvectors(covariance: Tensor) -> Tensor:
    """Decompose on the CPU, which is faster for matrices this small."""
    return torch.linalg.eigh(covariance.cpu().double())[1].to(covariance)


def _compute_update(gradient: Tensor, state: dict[str, Any]) -> Tensor:
    """Update `state` with a 2D `gradient`; return the preconditioned step. `power` is Adam's second moment."""
    if not state:
        rows, columns = (torch.eye(size).to(gradient) for size in gradient.shape)
        state.update(step=0, mean=0 * gradient, power=0 * gradient, row_basis=rows, column_basis=columns)
        state.update(row_covariance=0 * rows, column_covariance=0 * columns)
    state["step"] += 1
    state["mean"].lerp_(gradient, 1 - MOMENTUM)
    state["row_covariance"].lerp_(gradient @ gradient.T, 1 - SECOND_MOMENT_DECAY)
    state["column_covariance"].lerp_(gradient.T @ gradient, 1 - SECOND_MOMENT_DECAY)
    if state["step"] % BASIS_UPDATE_INTERVAL == BASIS_UPDATE_INTERVAL // 2:
        rows = _compute_eigenvectors(state["row_covariance"])
        columns = _compute_eigenvectors(state["column_covariance"])
        power = (rows.T @ state["row_basis"]).square() @ state["power"] @ (state["column_basis"].T @ columns).square()
        state.update(power=power, row_basis=rows, column_basis=columns)
    rows, columns = state["row_basis"], state["column_basis"]
    power = state["power"].lerp_((rows.T @ gradient @ columns).square(), 1 - SECOND_MOMENT_DECAY) / (
        1 - SECOND_MOMENT_DECAY ** state["step"]
    )
    return rows @ (rows.T @ state["mean"] @ columns / (power + 1e-4 * power.mean() + 1e-20).sqrt()) @ columns.T


class Soap(torch.optim.Optimizer):
    """SOAP with decoupled weight decay. An (M, N) weight needs O(M² + N²) state, so it suits small layers only.

    Args:
        parameters: Tensors to optimize. Each is treated as a matrix with its first dimension as rows.
        lr: Learning rate.
        weight_decay: Decay per unit of learning rate.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for parameter in group["params"]:
                    update = _compute_update(parameter.grad.reshape(len(parameter), -1), self.state[parameter])
                    parameter.sub_(update.view_as(parameter) + group["weight_decay"] * parameter, alpha=group["lr"])
        return loss
