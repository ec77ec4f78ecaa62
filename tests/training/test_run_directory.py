"""Repeating `dotmo train` on an existing run directory, and what a run reports."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import dotmo
from dotmo.io.models import ModelFile, write_model
from dotmo.training.validation import Validator

COMMAND = [
    "train",
    "operator=cnn",
    "trainer.accelerator=cpu",
    "guidance.tune.steps=1",
    "guidance.tune.crop=64",
    "output=run",
]
BUNDLED_SCENE = ["data.scenes=[room_1_1]", "data.validation_frames=2", "data.longest_side=128"]


@pytest.fixture(autouse=True)
def skip_tensorboard_figures(monkeypatch):
    for module in ("tuning", "recipe"):
        monkeypatch.setattr(f"dotmo.training.{module}.log_validation", lambda *_: None)


def write_initial_model(path, gain):
    operator = dotmo.load("cnn", [f"gain={gain}"])
    write_model(Path(path), ModelFile(operator.settings, operator.state_dict()))


def write_texture(path, seed):
    """BMP files of one shape have one size, so only their content tells them apart."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (24, 32), np.uint8)).resize((128, 96)).save(path)


def read_report():
    return json.loads(Path("run/report.json").read_text())


def test_train_with_changed_input_content_is_rejected(dotmo_cli):
    for name in ("root/wall/1.bmp", "root/wall/2.bmp", "photos/a.bmp"):
        write_texture(name, 0)
    np.savetxt("root/wall/H_1_2", np.eye(3))
    write_initial_model("start.safetensors", 1.0)
    command = [*COMMAND, "data.root=root", "data.photos=photos", "init=start.safetensors"]
    assert dotmo_cli(*command)[0] == 0
    changes = [
        ("wall", "root/wall/mask.png", lambda path: Image.new("L", (128, 96), 255).save(path)),
        ("wall", "root/wall/2.bmp", lambda path: write_texture(path, 1)),
        ("wall", "root/wall/H_1_2", lambda path: np.savetxt(path, np.diag([1.1, 1.1, 1]))),
        ("data.photos", "photos/a.bmp", lambda path: write_texture(path, 1)),
        ("init", "start.safetensors", lambda path: write_initial_model(path, 2.0)),
    ]
    for input_name, path, write_changed_file in changes:
        if Path(path).exists():
            shutil.copy(path, "original")
        write_changed_file(path)
        status, _, (error,) = dotmo_cli(*command)
        assert status == 1 and f"({input_name} changed)" in error
        Path(path).unlink()
        if Path("original").exists():
            shutil.move("original", path)
    status, output, _ = dotmo_cli(*command)
    assert status == 0 and "already finished" in output


def test_train_with_foreign_output_in_its_own_run_keeps_the_file(dotmo_cli):
    assert dotmo_cli(*COMMAND, *BUNDLED_SCENE)[0] == 0
    for path in (Path("run/report.json"), Path("run/model.safetensors")):
        path.write_text('{"score": 1, "stock": 2, "merit": 3}')
        status, _, (error,) = dotmo_cli(*COMMAND, *BUNDLED_SCENE)
        assert status == 1 and path.name in error and json.loads(path.read_text())["merit"] == 3
        path.unlink()


def test_train_after_upgrade_resumes_from_snapshot_of_shipped_model(dotmo_cli, monkeypatch):
    command = [*COMMAND, *BUNDLED_SCENE, "init=cnn", "objective=imitation"]
    assert dotmo_cli(*command)[0] == 0
    expected = read_report()
    monkeypatch.setattr("dotmo.cli.run_record.__version__", "99.0")
    monkeypatch.setattr("dotmo.api.WEIGHTS_DIRECTORY", Path("no_shipped_weights"))
    assert dotmo_cli(*command)[::2] == (0, []) and read_report() == expected
    status, _, (error,) = dotmo_cli(*[word for word in command if word != "guidance.tune.steps=1"])
    assert status == 1 and "other settings (guidance.tune.steps)" in error


def test_train_with_truncated_checkpoint_names_cause_and_remedy(dotmo_cli):
    assert dotmo_cli(*COMMAND, *BUNDLED_SCENE)[0] == 0
    checkpoint = Path("run/last.ckpt")
    content = checkpoint.read_bytes()
    for size in (0, 3, len(content) // 2, len(content) - 10):
        checkpoint.write_bytes(content[:size])
        status, _, (error,) = dotmo_cli(*COMMAND, *BUNDLED_SCENE)
        assert status == 1 and "last.ckpt: truncated" in error and "delete it" in error
    checkpoint.unlink()
    assert dotmo_cli(*COMMAND, *BUNDLED_SCENE)[0] == 0


def test_train_with_only_photos_and_no_gain_reports_both(dotmo_cli):
    write_texture("photos/a.bmp", 0)
    status, output, _ = dotmo_cli(*COMMAND, *BUNDLED_SCENE, "data.photos=photos", "guidance.tune.learning_rate=0")
    assert status == 0 and read_report()["after"]["step"] == 0
    assert "bundled scenes" in output and "not on data.photos" in output and "Training gave no gain" in output


def test_train_with_other_seed_validates_on_the_same_pairs(dotmo_cli, monkeypatch):
    images = []

    def record_image(self, operator, device):
        images.append(torch.from_numpy(self.scenes[0][0].luma))
        return {"merit": 1.0}

    monkeypatch.setattr(Validator, "__call__", record_image)
    for override in ("seed=0", "seed=1", "validation_seed=1"):
        assert dotmo_cli(*COMMAND, *BUNDLED_SCENE, "guidance.tune.steps=0", override, f"output={override}")[0] == 0
    assert torch.equal(images[0], images[1]) and not torch.equal(images[0], images[2])


def test_train_with_spawned_processes_is_rejected(dotmo_cli):
    status, _, (error,) = dotmo_cli(*COMMAND, *BUNDLED_SCENE, "trainer=ddp", "trainer.strategy=ddp_spawn")
    assert status == 1 and "spawned" in error


@pytest.mark.parametrize("launcher", ["basic", "joblib"])
@pytest.mark.slow
def test_train_with_ddp_in_a_sweep_is_rejected(launcher, dotmo_cli, monkeypatch):
    monkeypatch.setattr("lightning.Trainer.fit", None)  # Lightning must not restart pytest.
    overrides = [f"hydra/launcher={launcher}", *["hydra.launcher.n_jobs=1"] * (launcher == "joblib")]
    status, _, (error,) = dotmo_cli(*COMMAND, *BUNDLED_SCENE, "trainer=ddp", *overrides, "-m")
    assert status == 1 and "inside a sweep" in error
