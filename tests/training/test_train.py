import json
import os
import re
import shutil
import subprocess
import sys
from itertools import chain
from pathlib import Path

import pytest
import torch
from hydra import compose, initialize_config_module
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dotmo
from dotmo.cli.hydra_app import protect_paths
from dotmo.cli.main import main
from dotmo.cli.training_job import get_data_settings
from dotmo.data.scenes import SAMPLES, Scene
from dotmo.io.models import read_model
from dotmo.training.dataset import create_training_data
from dotmo.training.tuning import TuningModule

TINY = ["data.scenes=[room_1_1]", "data.validation_frames=2", "trainer.accelerator=cpu"]
TUNE = ["guidance.tune.steps=6", "guidance.tune.crop=128", "guidance.tune.validate_every=2"]
PHOTOS = f"data.photos={SAMPLES}"
SVR = ["guidance.targets.steps=3", "guidance.svr.gammas=[0.5]", "guidance.svr.steps=5"]


every_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])


def read_report(directory):
    return json.loads(Path(directory, "report.json").read_text())


def read_last_weights(directory):
    return torch.load(f"{directory}/last.ckpt", "cpu", weights_only=True)["state_dict"]


@every_device
def test_train_all_stages_writes_model_and_logs(device, dotmo_cli, crop):
    status, output, errors = dotmo_cli(
        "train", "output=a run, (é)", *TINY, *TUNE, *SVR, f"trainer.accelerator={device}"
    )
    assert (status, errors) == (0, [])
    assert all(
        f"{stage}: score {round(read_report('a run, (é)')[stage]['score'], 2):g}, stock" in output
        for stage in ("before", "after")
    )
    assert dotmo.tone_map(crop, "a run, (é)/model.safetensors").std() > 10
    events = EventAccumulator("a run, (é)/tensorboard").Reload()
    tags = events.Tags()
    assert b"guidance/tune/learning_rate" in b"".join(events.PluginTagToContent("hparams").values())
    assert {"targets/loss", "svr/epsilon_loss", "validation/score", "after/stock"} <= set(tags["scalars"])
    assert {"targets/theta1", "maps/theta2"} <= set(tags["histograms"])
    assert set(tags["images"]) == {"maps", "matches", "pairs/0"}


@pytest.mark.slow
def test_train_pruning_reports_the_unpruned_scores_as_before(dotmo_cli, crop):
    command = ["train", "experiment=narrow", "init=pyramid", *TINY, *TUNE]
    assert dotmo_cli(*command, "guidance.tune.width=10", "output=pruned")[0] == 0
    assert dotmo_cli(*command, "guidance.tune.width=null", "guidance.tune.steps=0", "output=unpruned")[0] == 0
    assert dotmo.load("pruned/model.safetensors").width == 10
    assert read_report("pruned")["before"] == read_report("unpruned")["before"] != read_report("pruned")["after"]
    assert abs(dotmo.tone_map(crop, "pruned/model.safetensors").astype(int) - dotmo.tone_map(crop)).mean() < 10


CUDA_GRAPH_OVERRIDES = [
    "operator=cnn",
    "guidance.tune.cuda_graph=true",
    "+trainer.precision=bf16-mixed",
    "guidance.tune.workers=2",
]


@pytest.mark.parametrize(
    ("overrides", "device"),
    [
        pytest.param(overrides, device, marks=[pytest.mark.cuda] * (device == "cuda"))
        for overrides in (["operator=cnn"], ["operator=pyramid", "consumer=colmap"], CUDA_GRAPH_OVERRIDES)
        for device in ("cpu", "cuda")[overrides is CUDA_GRAPH_OVERRIDES :]
    ],
    ids=str,
)
@pytest.mark.slow
def test_train_tuning_increases_real_matches(overrides, device, dotmo_cli):
    schedule = ["guidance.tune.steps=120", "guidance.tune.crop=160", "guidance.tune.batch_size=2", "output=run"]
    schedule.append("guidance.tune.pairs.size_ratios=[1.2,2.0]")  # Crops this small barely overlap at a ratio of 4.
    assert dotmo_cli("train", *overrides, *TINY, *schedule, f"trainer.accelerator={device}")[0] == 0
    assert read_report("run")["after"]["stock"] > 1.1 * read_report("run")["before"]["stock"]


@every_device
def test_train_interrupted_run_resumes_to_the_same_weights(device, dotmo_cli, monkeypatch):
    command = ["train", "operator=cnn", *TINY, *TUNE, PHOTOS, f"trainer.accelerator={device}"]
    training_step = TuningModule.training_step
    executed_steps = []
    dotmo_cli(*command, "output=uninterrupted")

    def fail_at_fourth_call(self, *arguments):
        executed_steps.append(self.global_step)
        if len(executed_steps) == 4:
            raise OSError("simulated failure")
        return training_step(self, *arguments)

    monkeypatch.setattr(TuningModule, "training_step", fail_at_fourth_call)
    assert [dotmo_cli(*command, "output=resumed", f"guidance.tune.workers={count}")[0] for count in (0, 1)] == [1, 0]
    assert executed_steps == [0, 1, 2, 3, 2, 3, 4, 5]
    tolerance = {} if device == "cpu" else {"atol": 5e-3, "rtol": 0}  # GPU reductions are not deterministic.
    torch.testing.assert_close(read_last_weights("resumed"), read_last_weights("uninterrupted"), **tolerance)
    assert read_report("resumed")["before"] == pytest.approx(read_report("uninterrupted")["before"], rel=0.01)
    status, _, (error,) = dotmo_cli(*command, "output=resumed", "seed=1")
    assert status == 1 and "other settings" in error


@pytest.mark.slow
def test_train_resume_with_added_scene_is_rejected(dotmo_cli):
    shutil.copytree(SAMPLES / "room_1_1", "root/first")
    command = ["train", "operator=cnn", *TINY[1:], *TUNE, "data.root=root", "output=run"]
    assert dotmo_cli(*command)[0] == 0
    shutil.copytree(SAMPLES / "room_1_3", "root/second")
    status, _, (error,) = dotmo_cli(*command)
    assert status == 1 and "second changed" in error and read_model(Path("run/model.safetensors")).trained_on == "first"


@pytest.mark.parametrize(
    "invalid_override", ["init=cnm", "guidance.tune.crop=1", "trainer.accelerator=cpi", "data.photos=none"]
)
@pytest.mark.slow
def test_train_after_invalid_command_accepts_the_corrected_one(invalid_override, dotmo_cli):
    command = ["train", "operator=cnn", *TINY, "guidance.tune.steps=0", "output=run"]
    status, _, (_,) = dotmo_cli(*command, "seed=5", invalid_override)
    assert (status, dotmo_cli(*command)[0]) == (1, 0)


@pytest.mark.parametrize("name", ["settings.json", "report.json", "model.safetensors", "last.ckpt"])
def test_train_foreign_file_is_not_overwritten(name, dotmo_cli):
    Path(name).write_text('{"mine": 1}')
    status, _, (error,) = dotmo_cli("train", "operator=cnn", *TINY, *TUNE, "output=.")
    assert status == 1 and name in error and Path(name).read_text() == '{"mine": 1}'


@pytest.mark.parametrize(
    ("frame_counts", "overrides", "training_counts", "validation_counts"),
    [
        ([2, 2, 2, 5], [], [2, 2, 2], [3]),
        ([2, 4, 8], [], [2, 2, 5], [2, 3]),
        ([2, 4], ["data.validation=[0]"], [4], [2]),
    ],
)
def test_create_training_data_validation_frames_are_disjoint_from_training(
    frame_counts, overrides, training_counts, validation_counts
):
    with initialize_config_module("dotmo.conf", version_base="1.3"):
        config = compose("train", protect_paths(overrides))
    paths = [[(scene, frame) for frame in range(count)] for scene, count in enumerate(frame_counts)]
    data = create_training_data(
        [Scene(str(scene_paths[0][0]), scene_paths, scene_paths, scene_paths, scene_paths) for scene_paths in paths],
        get_data_settings(config),
    )
    training_paths, validation_paths = (
        [scene.paths for scene in scenes] for scenes in (data.sources.scenes, data.validation)
    )
    assert (list(map(len, training_paths)), list(map(len, validation_paths))) == (training_counts, validation_counts)
    assert not set(chain(*training_paths)) & set(chain(*validation_paths)) and "did not train" in data.validated_on


SBATCH = {"SLURM_JOB_NAME": "job", "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0"}


@pytest.mark.parametrize("environment", [SBATCH | {"SLURM_NTASKS": "4"}, {"RANK": "1", "WORLD_SIZE": "2"}], ids=str)
@pytest.mark.slow
def test_train_one_device_ignores_launcher_environment(environment):
    command = [sys.executable, "-m", "dotmo", "train", "operator=cnn", *TINY, *TUNE, "output=run"]
    subprocess.run(command, env={**os.environ, **environment}, check=True)  # Lightning reads some of it on import.
    assert read_report("run")["after"]["stock"] > 0
    assert "validation/stock" in EventAccumulator("run/tensorboard").Reload().Tags()["scalars"]


def test_train_several_tasks_without_ddp_is_rejected(dotmo_cli, monkeypatch):
    for name, value in (SBATCH | {"SLURM_STEP_NUM_TASKS": "2"}).items():
        monkeypatch.setenv(name, value)
    status, _, (error,) = dotmo_cli("train", "operator=cnn", *TINY, *TUNE)
    assert status == 1 and "trainer=ddp" in error


@pytest.mark.slow
def test_train_on_terminal_shows_step_progress(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    main(["train", "operator=cnn", *TINY, *TUNE])
    assert re.search(r"tuning: 100%.* 6/6 \[\d\d:\d\d<00:00", capsys.readouterr().err)


@pytest.mark.slow
def test_train_ddp_in_single_task_slurm_job_uses_both_ranks(dotmo_cli):
    overrides = ["operator=cnn", *TINY, *TUNE]
    subprocess.run(
        [sys.executable, "-m", "dotmo", "train", "trainer=ddp", "output=two", *overrides],
        env={**os.environ, **SBATCH, "SLURM_NTASKS": "1"},
        check=True,
        timeout=240,
    )
    dotmo_cli("train", "output=one", *overrides)
    two, one = (read_last_weights(directory)["operator.guidance.head.weight"] for directory in ("two", "one"))
    assert two.abs().max() > 0 and not torch.allclose(two, one)  # The second rank's gradients have an effect.
    assert dotmo.load("two/model.safetensors").settings["kind"] == "cnn"


def test_train_search_keeps_the_best_setting(dotmo_cli):
    assert (
        dotmo_cli(
            "train",
            "operator=bandpass",
            "+search.choices.gain=[0.01,1.4,0.02]",
            "operator.gain=0.03",
            "output=run",
            *TINY,
        )[0]
        == 0
    )
    assert dotmo.load("run/model.safetensors").settings["gain"] == 1.4
    assert json.loads(Path("run/report.json").read_text())["candidates"] == 4


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sead=1", "sead"),
        ("operator=drago", "no weights"),
        ("guidance.tune.crop=1", "crop=1"),
        ("data.photos=no, such", "no, such: no images"),
        ("consumer.keeps=best", "strongest or coarsest"),
        ("guidance.tune.pairs.size_ratios=[3,2]", "give [low, high]"),
        ("init=svr operator.gain=2", "operator.gain would have no effect"),
        ("operator=paper objective=triplet", "objective would have no effect"),
        ("data.photo_share=0.5", "no data.photos"),
        ("operator=cnn guidance.tune.width=8", "there is no init= to prune"),
        ("experiment=narrow init=svr", "is for a model with a network"),
        ("experiment=narrow init=cnn guidance.tune.width=64", "guidance.tune.width=64"),
        ("guidance.tune.pairs.survey.wide_share=2", "wide_share=2"),
        ("+guidance.tune.pairs.survey.noise=0.1", "a survey sets only"),
    ],
)
def test_train_invalid_override_prints_one_error_line(override, message, dotmo_cli):
    status, _, (error,) = dotmo_cli("train", *TINY, *re.split(r" (?=\S+=)", override))
    assert status == 1 and message in error
