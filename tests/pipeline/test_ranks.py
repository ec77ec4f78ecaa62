import os
import subprocess
import sys
from pathlib import Path

import pytest

from dotmo import InputError
from dotmo.pipeline.ranks import Rank, find_rank

MAP_COMMAND = ["map", "in", "out", "--operator", "bandpass", "--device", "cpu"]
SRUN_ENVIRONMENT = {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2", "SLURM_LOCALID": "1", "SLURM_TASK_PID": "1"}


@pytest.fixture
def five_images(crop, save):
    for index in range(5):
        save(f"in/{index}.exr", crop)


@pytest.mark.slow
def test_map_under_torchrun_splits_files_between_ranks(five_images):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    lines = subprocess.check_output([*launcher, "-m", "dotmo", *MAP_COMMAND], text=True)
    assert "3 mapped, 0 up to date, 0 failed in out; rank 0 of 2 took 3 of 5 images" in lines
    assert "2 mapped, 0 up to date, 0 failed in out; rank 1 of 2 took 2 of 5 images" in lines
    assert len(list(Path("out").iterdir())) == 5


@pytest.mark.parametrize(
    "environment",
    [
        {"RANK": "1", "WORLD_SIZE": "2", "LOCAL_RANK": "1"},
        {**SRUN_ENVIRONMENT, "SLURM_PROCID": "0", "SLURM_PTY_PORT": "40000"},
        {"SLURM_PROCID": "0", "SLURM_NTASKS": "4"},
    ],
    ids=["stale variables", "srun --pty shell", "batch script"],
)
def test_map_inherited_rank_variables_maps_every_file(environment, five_images, dotmo_cli, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert dotmo_cli(*MAP_COMMAND) == (0, "5 mapped, 0 up to date, 0 failed in out\n", [])


def test_find_rank_srun_task_returns_its_rank():
    assert find_rank(SRUN_ENVIRONMENT) == Rank(1, 2, 1)
    shell_variables = {"SLURM_PTY_PORT": "40000", "SLURM_TASK_PID": str(os.getpid())}
    assert find_rank(SRUN_ENVIRONMENT | shell_variables) == Rank(1, 2, 1)


@pytest.mark.parametrize("index", ["2", "-1", "x"])
def test_find_rank_invalid_index_raises_input_error(index):
    with pytest.raises(InputError, match="SLURM_PROCID"):
        find_rank({**SRUN_ENVIRONMENT, "SLURM_PROCID": index})
