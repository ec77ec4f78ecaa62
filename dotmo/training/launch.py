"""Selection of the process launcher: Lightning itself, srun or torchrun."""

from collections.abc import Mapping
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from lightning import Trainer
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment
from lightning.pytorch.strategies.launchers import _MultiProcessingLauncher
from lightning.pytorch.utilities import rank_zero_only

from dotmo.errors import InputError
from dotmo.pipeline.ranks import find_rank


def create_cluster_plugins(trainer: Mapping[str, Any]) -> list[ClusterEnvironment]:
    """Return the cluster environment for the `trainer` settings: Lightning's own, unless a launcher started us.

    Lightning treats any Slurm job as a launch, although a batch script or a shell is one process for any `-n`.
    """
    rank = find_rank()
    cast(Any, rank_zero_only).rank = rank.index  # Lightning read it from $RANK on import. DDP sets it again.
    if rank.count > 1 and trainer.get("devices") == 1 and trainer.get("num_nodes", 1) == 1:
        raise InputError(f"{rank.count} processes would each train one device; start one, or give trainer=ddp")
    return [] if rank.count > 1 else [LightningEnvironment()]


def validate_launcher(trainer: Trainer) -> None:
    """Raise InputError if the processes that Lightning would start cannot train this job."""
    launcher = trainer.strategy.launcher
    if isinstance(launcher, _MultiProcessingLauncher):  # The best weights would stay in a child process.
        raise InputError("trainer.strategy: spawned and forked processes are not supported; give trainer=ddp")
    # Lightning starts the other ranks from sys.argv, which in a sweep is the whole sweep or the launcher's worker.
    is_sweep = HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN
    if is_sweep and trainer.world_size > 1 and find_rank().count == 1:
        raise InputError(
            f"trainer=ddp cannot start its {trainer.world_size} processes inside a sweep (-m); "
            "run each job as its own command, or sweep with one device per job"
        )
