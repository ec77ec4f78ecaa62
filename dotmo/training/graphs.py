"""A training step captured as a CUDA graph, which avoids the overhead of thousands of small kernel launches."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from dotmo.operators.base import Operator
from dotmo.training.objectives.mapped import Objective
from dotmo.training.pairs.batch import PairBatch

AUTOCAST_DTYPES = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}  # By Lightning's precision.


class _TrainingStep(nn.Module):
    def __init__(self, operator: Operator, objective: Objective, dtype: torch.dtype | None) -> None:
        super().__init__()
        self.operator = operator
        self.objective = objective
        self.dtype = dtype

    def forward(self, batch: PairBatch) -> tuple[Tensor, dict[str, Tensor]]:
        # With autocast's cache, every replay would read the weights as they were at capture.
        with torch.autocast("cuda", self.dtype, self.dtype is not None, cache_enabled=False):
            total, losses = self.objective(self.operator, batch)
        return total, {name: loss.detach() for name, loss in losses.items()}


def capture_step_graph(
    operator: Operator, objective: Objective, example: PairBatch, precision: str
) -> Callable[[PairBatch], Any]:
    """Capture the forward and backward pass of `objective`.

    No other thread may use the GPU during capture, so call this before a data loader starts.

    Args:
        operator: The operator to train, on a CUDA device.
        objective: The losses, on that device.
        example: A batch on that device, with the shapes of all later batches.
        precision: Lightning's precision setting.

    Returns:
        A function from a batch to the total loss and the detached loss of each term.
    """
    inputs: Any = (example,)
    step: Any = torch.cuda.make_graphed_callables(
        _TrainingStep(operator, objective, AUTOCAST_DTYPES.get(precision)),
        inputs,
        num_warmup_iters=2,
        allow_unused_input=True,
    )
    return step.forward
