"""Files that commits 012ba96 (format 1) and eac56e5 (format 2) wrote from the bundled scenes, and their outputs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import dotmo
from dotmo.io.models import ModelFile, read_model, write_model
from dotmo.training.tuning import TuningModule

STORED = Path(__file__).parent
COMMON = "data.scenes=[room_1_1] data.validation_frames=2 trainer.accelerator=cpu guidance.tune.steps=6"
COMMON += " guidance.tune.crop=128 guidance.tune.validate_every=2"
SVR = "operator.guidance.frequencies=8 guidance.targets.steps=3 guidance.svr.gammas=[0.5] guidance.svr.steps=5"
COMMANDS = {  # Each was interrupted after step 4.
    "format_1/finetune": "experiment=finetune",
    "format_1/svr": f"{SVR} objective=expected_matches",
    "format_1/init_svr": "init=svr",
    "format_2/finetune": "experiment=finetune seed=3",
    "format_2/svr": f"{SVR} operator.bands.frequencies=4 operator.bands.dimensions=4",
    "format_2/narrow": "experiment=narrow guidance.tune.width=4",
}


def copy_stored_run(run):
    """Return the command that resumes the copy."""
    shutil.copytree(STORED / run, "run")
    return ["train", *COMMON.split(), *COMMANDS[run].split(), "output=run"]


@pytest.fixture(autouse=True)
def skip_tensorboard_figures(monkeypatch):
    monkeypatch.setattr("dotmo.training.tuning.log_validation", lambda *_: None)


@pytest.fixture
def replace_shipped_pyramid(monkeypatch, tmp_path):
    """Simulate a release that ships another network under the name `pyramid`."""
    shutil.copytree(dotmo.api.WEIGHTS_DIRECTORY, tmp_path / "weights")
    shutil.copy(STORED / "format_1/cnn.safetensors", tmp_path / "weights/pyramid.safetensors")
    for module in ("dotmo.api", "dotmo.cli.run_migration"):
        monkeypatch.setattr(f"{module}.WEIGHTS_DIRECTORY", tmp_path / "weights")


@pytest.mark.parametrize(
    ("model", "overrides", "expected_image"),
    [
        *((STORED / f"format_1/{name}.safetensors", [], f"format_1/{name}") for name in ("cnn", "svr", "paper")),
        (STORED / "format_1/cnn.safetensors", ["working_megapixels=0.01", "strength=0.5"], "format_1/cnn_overridden"),
        ("cnn", [], "format_1/cnn"),
        (STORED / "format_2/pyramid.safetensors", [], "format_2/pyramid"),
        # At this limit the contrast fit changes the output of so small an image.
        (STORED / "format_2/pyramid.safetensors", ["keypoint_limit=40"], "format_2/pyramid_limit_40"),
    ],
)
def test_tone_map_with_stored_model_matches_stored_output(model, overrides, expected_image, crop):
    mapped = dotmo.tone_map(crop, dotmo.load(model, overrides), device="cpu")
    difference = abs(mapped.astype(int) - np.array(Image.open(STORED / f"{expected_image}.png")))
    assert difference.max() <= 1 and difference.mean() < 0.01


def test_load_with_stored_model_keeps_its_keypoint_limit():
    assert dotmo.load(STORED / "format_2/pyramid.safetensors").settings["keypoint_limit"] == 8192


@pytest.mark.usefixtures("replace_shipped_pyramid")
@pytest.mark.parametrize("run", COMMANDS)
def test_train_with_stored_run_resumes_its_whole_state(run, dotmo_cli, monkeypatch):
    command = copy_stored_run(run)
    stored = torch.load("run/last.ckpt", weights_only=True)
    training_step = TuningModule.training_step
    steps = []

    def check_state_and_step(self, *arguments):
        if not steps:
            values = [list(state.values()) for state in (self.state_dict(), stored["state_dict"])]
            torch.testing.assert_close(*values, atol=0, rtol=0)
            torch.testing.assert_close(self.optimizers().state_dict()["state"], stored["optimizer_states"][0]["state"])
            torch.testing.assert_close(self.progress.weights, stored["dotmo"]["weights"])
        steps.append(self.global_step)
        return training_step(self, *arguments)

    monkeypatch.setattr(TuningModule, "training_step", check_state_and_step)
    status, _, (error,) = dotmo_cli(*command, "guidance.tune.learning_rate=0.1")
    assert status == 1 and "other settings" in error
    assert [dotmo_cli(*command)[::2] for _ in range(2)] == [(0, [])] * 2 and steps == [4, 5]
    expected = json.loads((STORED / run / "settings.json").read_text())["operator"]
    expected |= {"width": 4} if "narrow" in run else {}
    assert expected.items() <= dotmo.load("run/model.safetensors").settings.items()


def test_train_with_stored_run_uses_stored_settings_over_current_defaults(dotmo_cli, monkeypatch):
    command = copy_stored_run("format_2/finetune")
    record = json.loads(Path("run/settings.json").read_text())
    record["guidance"]["tune"]["augment"] = 0.123
    Path("run/settings.json").write_text(json.dumps(record))
    recipes = []
    monkeypatch.setattr("dotmo.cli.training_job.train", lambda operator, data, recipe, *_: recipes.append(recipe))
    assert dotmo_cli(*command)[0] == 0
    assert (recipes[0].tune.augment, recipes[0].validation_seed) == (0.123, 3)
    status, _, (error,) = dotmo_cli(*[word.replace("=finetune", "=finetune_cnn") for word in command])
    assert status == 1 and "other settings" in error


@pytest.mark.parametrize("foreign_name", [None, "report.json", "model.safetensors"])
def test_train_with_stored_run_overwrites_only_its_own_outputs(foreign_name, dotmo_cli):
    command = copy_stored_run("format_2/finetune")
    settings = json.loads(Path("run/settings.json").read_text())["operator"]
    best = torch.load("run/last.ckpt", weights_only=True)["dotmo"]
    write_model(Path("run/model.safetensors"), ModelFile(settings, best["weights"]))
    Path("run/report.json").write_text(json.dumps(best["scores"]))
    if foreign_name is None:
        assert dotmo_cli(*command)[::2] == (0, [])
        assert read_model(Path("run/model.safetensors")).trained_on == "room_1_1"
        return
    content = (STORED / "format_1/cnn.safetensors").read_bytes()
    Path("run", foreign_name).write_bytes(content)
    status, _, (error,) = dotmo_cli(*command)
    assert status == 1 and foreign_name in error and Path("run", foreign_name).read_bytes() == content
