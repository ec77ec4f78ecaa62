"""Channel pruning. The layers that read a removed channel are refitted to the other channels by least squares."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dotmo.errors import InputError, check_integer_range
from dotmo.operators.base import Operator
from dotmo.operators.guided import GuidedOperator
from dotmo.operators.registry import build_operator
from dotmo.training.objectives.mapped import map_crop_pairs
from dotmo.training.pairs.batch import PairBatch

PIXEL_STRIDE = 23  # Adjacent pixels are strongly correlated, so a subsample is enough.
RIDGE = 1e-5


def _compute_input_moments(operator: GuidedOperator, batches: Iterable[PairBatch]) -> dict[str, Tensor]:
    """Return the second moments of each linear layer's input, with a constant 1 appended for the bias."""
    hooked_operator = deepcopy(operator).cpu().requires_grad_()
    samples = defaultdict[str, list[Tensor]](list)

    def record_input(name: str, _: nn.Module, inputs: tuple[Tensor]) -> None:
        if inputs[0].ndim == 4:  # Skips the call that only tests the layers' precision.
            samples[name].append(F.pad(inputs[0].detach().flatten(0, 2)[::PIXEL_STRIDE], [0, 1], value=1).double())

    for name, layer in hooked_operator.guidance.named_modules():
        if isinstance(layer, nn.Linear):
            layer.register_forward_pre_hook(partial(record_input, name))
    for batch in batches:
        map_crop_pairs(hooked_operator, batch)
    inputs = {name: torch.cat(chunks) for name, chunks in samples.items()}
    return {name: rows.T @ rows / len(rows) + RIDGE * torch.eye(rows.shape[1]) for name, rows in inputs.items()}


def _refit_layer(matrix: Tensor, moments: Tensor, removed_columns: Sequence[int]) -> tuple[Tensor, float]:
    """Return a layer's [weight | bias] `matrix` fitted to its other inputs, and the fraction of output power lost."""
    kept_columns = [column for column in range(len(moments)) if column not in removed_columns]
    cross_moments = matrix @ moments[:, kept_columns]
    fitted = torch.linalg.solve(moments[kept_columns][:, kept_columns], cross_moments, left=False)
    return fitted, float(1 - (fitted * cross_moments).sum() / ((matrix @ moments * matrix).sum() + 1e-30))


def _remove_channels(
    removed_count: int,
    channel_count: int,
    readers: Mapping[str, Sequence[int]],
    matrices: dict[str, Tensor],
    moments: dict[str, Tensor],
) -> list[int]:
    """Greedily remove channels of one hidden activation.

    Args:
        removed_count: Number of channels to remove.
        channel_count: Number of channels before removal.
        readers: For each layer that reads the activation, the input columns at which its channels start.
        matrices: [weight | bias] of each layer. Those of `readers` are replaced.
        moments: Input moments of each layer.

    Returns:
        The indices of the kept channels.
    """

    def refit_readers(channels: list[int]) -> dict[str, tuple[Tensor, float]]:
        return {
            name: _refit_layer(
                matrices[name], moments[name], [start + channel for start in starts for channel in channels]
            )
            for name, starts in readers.items()
        }

    kept = list(range(channel_count))
    removed: list[int] = []

    def compute_removal_error(channel: int) -> float:
        return sum(error for _, error in refit_readers([*removed, channel]).values())

    for _ in range(removed_count):
        removed.append(min(kept, key=compute_removal_error))
        kept.remove(removed[-1])
    matrices |= {name: matrix for name, (matrix, _) in refit_readers(removed).items()}
    return kept


def prune_channels(operator: Operator, channel_count: int, batches: Iterable[PairBatch]) -> Operator:
    """Prune the hidden channels of the guidance network.

    Args:
        operator: Trained operator with a guidance network. It is not modified.
        channel_count: Number of channels to keep, in [1, operator.width].
        batches: Calibration batches for the second moments of each layer's input.

    Returns:
        A new operator on the CPU.
    """
    if not isinstance(operator, GuidedOperator):
        raise InputError("guidance.tune.width is for a model with a network, such as pyramid or cnn; leave it out")
    width = operator.width
    check_integer_range(1, width, **{"guidance.tune.width": channel_count})
    moments = _compute_input_moments(operator, batches)
    matrices = {
        name: torch.column_stack(list(operator.guidance.get_submodule(name).parameters())).detach().cpu().double()
        for name in moments
    }
    context_layers = [name for name in matrices if name.startswith("context")]
    # A pyramid's last hidden activation is also the last input of the next octave.
    next_octave_readers = {"embed": [len(moments["embed"]) - 1 - width]} if operator.further_features() else {}
    # For each hidden activation, the layers that write it and the layers that read it.
    activations: list[tuple[list[str], dict[str, Sequence[int]]]] = [
        (["embed", *context_layers], {"hand_up": [0], "theta_head": [0], **dict.fromkeys(context_layers, (0, width))}),
        (["detail"], {"mix": [0]}),
        (["mix"], {"head": [0], **next_octave_readers}),
    ]
    for writers, readers in activations:
        kept = _remove_channels(width - channel_count, width, readers, matrices, moments)
        matrices |= {name: matrices[name][kept] for name in writers}
    pruned = build_operator(operator.settings | {"width": channel_count})
    for name, matrix in matrices.items():
        pruned.get_submodule(f"guidance.{name}").load_state_dict({"weight": matrix[:, :-1], "bias": matrix[:, -1]})
    return pruned
