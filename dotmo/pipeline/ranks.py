"""The rank of this process under torchrun or srun."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from dotmo.errors import InputError


@dataclass(frozen=True)
class Rank:
    """The global rank `index` among `count` processes, and the rank `local_index` on this node."""

    index: int = 0
    count: int = 1
    local_index: int = 0


def _get_launcher_variable_names(environment: Mapping[str, str]) -> tuple[str, str, str] | None:
    """Variables inherited from an interactive shell do not count: no other process would map the remaining files."""
    if "TORCHELASTIC_RUN_ID" in environment:
        return "RANK", "WORLD_SIZE", "LOCAL_RANK"
    is_interactive = "SLURM_PTY_PORT" in environment and environment.get("SLURM_TASK_PID") != str(os.getpid())
    # Not SLURM_NTASKS, which a batch script sets even when it starts only one process.
    if "SLURM_STEP_NUM_TASKS" in environment and not is_interactive:
        return "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"
    return None


def find_rank(environment: Mapping[str, str] = os.environ) -> Rank:
    """Read the rank that torchrun or srun assigned to this process.

    Args:
        environment: Environment variables of the process.

    Returns:
        The rank, or rank 0 of 1 if neither launcher started the process.
    """
    if (names := _get_launcher_variable_names(environment)) is None:
        return Rank()
    index, count, local_index = (environment.get(name, "0") for name in names)
    if not (all(value.isdecimal() for value in (index, count, local_index)) and int(index) < int(count)):
        raise InputError(f"{names[0]}={index} with {names[1]}={count} is not a valid rank; restart from a new shell")
    return Rank(int(index), int(count), int(local_index))
