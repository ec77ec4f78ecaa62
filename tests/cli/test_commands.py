import json
import os
import re
import subprocess
import sys
from pathlib import Path

import cv2
import nbformat
import numpy as np
import pytest
from hydra import compose, initialize_config_module
from hydra.utils import instantiate
from hypothesis import example, given, settings
from hypothesis import strategies as st
from nbclient import NotebookClient

from dotmo.cli.hydra_app import protect_paths
from dotmo.cli.train import _format_report
from dotmo.config import list_group_options

ROOT = Path(__file__).parents[2]


def composed(name, overrides):
    with initialize_config_module("dotmo.conf", version_base="1.3"):
        return compose(name, overrides)


@pytest.mark.slow
@settings(max_examples=40)
@given(st.text("a1_ ,=([]){}é$\\':*", min_size=1).filter(lambda text: text[0] != "'"))
@example("2024_01")
@example("${oc.env:HOME}")
@example("C:\\new\\")
def test_paths_reach_the_config_as_typed(path):
    assert composed("evaluate", protect_paths([f"data.root={path}"])).data.root == path


def test_scene_names_stay_text():
    assert composed("train", protect_paths(["data.scenes=[2024_01, é]"])).data.scenes == ["2024_01", "é"]


@pytest.mark.parametrize("name", list_group_options("protocol"))
def test_every_protocol_instantiates(name):
    assert instantiate(composed("evaluate", [f"protocol={name}"]).protocol).columns


@pytest.mark.parametrize("name", list_group_options("experiment"))
def test_every_experiment_composes(name):
    job = "evaluate" if name.startswith("results_") else "train"
    assert composed(job, [f"experiment={name}"]) != composed(job, [])


def test_the_demo_beats_the_best_exposure(dotmo_cli):
    status, printed, _ = dotmo_cli("demo", "d")
    exposure, ours = map(int, re.findall(r"(\d+) inliers", printed))
    assert status == 0 and ours > exposure and cv2.imread("d/matches.png").shape[1] == 800


def test_match_counts_inliers_only_for_related_images(street, save, dotmo_cli):
    save("a.exr", street)
    save("b.exr", 50 * np.rot90(street))
    save("c.exr", np.random.default_rng(0).random((200, 200), np.float32))
    related = json.loads(
        dotmo_cli("match", "a.exr", "b.exr", "--json", "--out", "m.jpg", "--features", "rootsift+zca")[1]
    )
    assert min(related["keypoints"]) >= related["matches"] >= related["inliers"] > 200
    assert cv2.imread("m.jpg").shape[1] == 700
    assert json.loads(dotmo_cli("match", "a.exr", "c.exr", "--json")[1])["inliers"] == 0
    assert dotmo_cli("match", "a.exr", "b.exr", "--out", "a.exr")[0] == 1


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_run(path):
    notebook = NotebookClient(nbformat.read(path, 4), timeout=300).execute()
    assert any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))


@pytest.mark.slow
@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("command", [[], ["map"], ["train"], ["evaluate"]], ids=str)
def test_help_into_a_closed_pipe_is_quiet(command, unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        run = subprocess.run(
            [sys.executable, "-m", "dotmo", *command, "--help"],
            stdout=pipe,
            stderr=subprocess.PIPE,
            env={**os.environ, "PYTHONUNBUFFERED": unbuffered},
        )
    assert run.stderr == b"" and run.returncode in (0, 141)


def test_a_long_runs_figures_are_written_out():
    report = {"validated_on": "some", "before": {"stock": 12345.678}, "after": {"score": 18.0, "step": 1200000}}
    assert _format_report(report).splitlines()[1:] == [" before: stock 12345.68", "  after: score 18, step 1200000"]
