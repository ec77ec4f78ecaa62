import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from dotmo.api import WEIGHTS_DIRECTORY
from dotmo.data.scenes import SAMPLES
from dotmo.evaluation.cache import extract_cached_features
from dotmo.features.extractor import load_extractor
from dotmo.io.models import read_model

SMALL_RUN = ("operators=[exposure,bandpass]", "features=[sift]", "protocol.frames=2")


@pytest.fixture
def evaluate(dotmo_cli):
    """Runs `dotmo evaluate`, and returns the mean scores by kind and operator."""

    def run(*overrides):
        status, _, errors = dotmo_cli("evaluate", "output=run", *overrides)
        assert status == 0, errors
        summary = json.loads(Path("run/results.json").read_text())["summary"]
        return {(entry["kind"], entry["operator"]): entry["scores"] for entry in summary}

    return run


def test_evaluate_with_controls_scores_between_unrelated_and_same_light(evaluate):
    results = evaluate(*SMALL_RUN)
    unrelated, main, same_light = (
        results[kind, "bandpass"]["matching_score"] for kind in ("unrelated", "main", "same light")
    )
    assert unrelated < 0.5 and 5 < main < same_light
    page = Path("run/report.html").read_text()
    assert page.count('src="data:image/') == page.count("src=") == 8


def test_evaluate_with_special_characters_in_names_escapes_csv_and_html(evaluate):
    scene_name = "=1+1<b>$x^$"
    shutil.copytree(SAMPLES / "street_1_0", f"2024_01/{scene_name}")
    model = shutil.copy(WEIGHTS_DIRECTORY / "svr.safetensors", "my, model=é.safetensors")
    assert ("main", model) in evaluate(*SMALL_RUN, "data.root=2024_01", f"model={model}")
    assert next(csv.DictReader(Path("run/results.csv").read_text().splitlines()))["scene"] == f"'{scene_name}"
    assert "<b>" not in Path("run/report.html").read_text()


@pytest.mark.slow
def test_evaluate_with_pixels_protocol_matches_reference_implementation(shared, evaluate):
    for scene in ("icon", "lion", "piano"):
        shutil.copytree(shared / "data/scenes" / scene, f"scenes/{scene}")
    command = [
        sys.executable,
        "-B",
        shared / "referee.py",
        "scenes",
        "--baselines",
        "tuned_local",
        "--frames",
        "4",
    ]
    names, values = (line.split() for line in subprocess.check_output(command, text=True).splitlines())
    results = evaluate(
        "data.root=scenes", "protocol=pixels", "protocol.frames=4", "operators=[bandpass]", "features=[sift]"
    )
    assert [results["main", "bandpass"][name] for name in names] == pytest.approx(
        list(map(float, values[:6])), rel=0.05
    )


@pytest.mark.slow
def test_evaluate_with_leave_one_out_trains_on_other_scenes(evaluate):
    fast_training = "leave_one_out.overrides.paper=['guidance.targets.samples=90','guidance.svr.gammas=[0.5]']"
    results = evaluate(
        *SMALL_RUN, "data.scenes=[street_1_0,room_1_1]", "leave_one_out.operators=[paper]", fast_training
    )
    assert results["main", "paper (left out)"]["score"] > 2
    assert read_model(Path("run/folds/paper/street_1_0/model.safetensors")).trained_on == "room_1_1"


@pytest.mark.parametrize("features", ["sift", "brisk"])
def test_patch_protocol_with_more_noise_scores_lower(features, street, save, evaluate):
    for name in "ab":
        save(f"root/scene/{name}.pfm", street)
    results = evaluate("protocol=patches", "data.root=root", "operators=[bandpass]", f"features=[{features}]")
    scores = results["main", "bandpass"]
    assert scores["matching_easy"] > scores["matching_hard"] > scores["matching_tough"]
    assert scores["matching_easy"] > 40


def test_wide_baseline_protocol_with_translated_image_solves_pair(street, save, evaluate):
    save("pairs/a/01.pfm", street)
    save("pairs/a/02.pfm", np.roll(street, 30, 1))
    x, y, disparity = np.random.default_rng(0).uniform(0, 100, (3, 12))
    np.savetxt("pairs/a/corrs.txt", np.column_stack([x, y, x + disparity, y]))
    results = evaluate("protocol=wxbs", "data.root=pairs", "operators=[untouched]", "features=[sift]")
    scores = results["main", "untouched"]
    assert scores["solved"] == 100 and 0.85 * scores["matches"] < scores["correct"] < scores["matches"]


@pytest.mark.slow
def test_reconstruction_protocol_with_rendered_views_recovers_poses(dotmo_cli, evaluate):
    pytest.importorskip("pycolmap")
    dotmo_cli("render", "views", "--moving", "--scenes", 1, "--frames", 7, "--size", 400, 300, "--seed", 301)
    scores = evaluate("protocol=reconstruction", "data.root=views", "operators=[cnn]")["main", "cnn"]
    assert scores["registered"] >= 3 and scores["pose_error"] < 2


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
@pytest.mark.slow
def test_evaluate_with_multirun_writes_results_per_seed(launcher):
    command = [
        sys.executable,
        "-m",
        "dotmo",
        "evaluate",
        "-m",
        f"hydra/launcher={launcher}",
        "output=sweep",
        "seed=0,1",
    ]
    subprocess.run([*command, *SMALL_RUN, "data.scenes=[room_1_1]"], check=True, capture_output=True)
    csv0, csv1 = (Path(f"sweep/{job}/results.csv").read_text() for job in (0, 1))
    assert csv0 != csv1


def test_evaluate_with_missing_launcher_names_its_package(dotmo_cli):
    status, _, (error,) = dotmo_cli("evaluate", "-m", "hydra/launcher=submitit_absent", "seed=0,1")
    assert status == 1 and "pip install hydra-submitit-launcher" in error


@pytest.mark.slow
def test_evaluate_with_existing_multirun_yaml_overwrites_only_own_file(dotmo_cli):
    command = (
        "evaluate -m output=sweep operators=log features=sift data.scenes=room_1_1 protocol=pixels protocol.frames=2"
    )
    sweep_config_path = Path("sweep/multirun.yaml")
    sweep_config_path.parent.mkdir()
    sweep_config_path.write_text("mine: 1")
    status, _, (error,) = dotmo_cli(*command.split())
    assert status == 1 and f"{sweep_config_path}: exists" in error and sweep_config_path.read_text() == "mine: 1"
    sweep_config_path.unlink()
    assert [dotmo_cli(*command.split())[0] for _ in range(2)] == [0, 0]


def test_extract_cached_features_with_changed_input_adds_cache_entry(street):
    image = cv2.normalize(street[..., 1], None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    mask = np.ones((300, 400), np.uint8)
    sift = load_extractor("sift")
    rootsift = load_extractor("rootsift")
    calls = [
        ([sift], image, mask, 50),
        ([rootsift], image, mask, 50),
        ([sift], image // 2, mask, 50),
        ([sift], image, 0 * mask, 50),
        ([sift], image, mask, 9),
    ]
    computed = [extract_cached_features(*call, Path("cache"))[0] for call in calls]
    assert len(list(Path("cache").iterdir())) == len(calls)
    sift.detect = None  # A cache hit must not run the detector.
    assert np.array_equal(extract_cached_features(*calls[0], Path("cache"))[0].descriptors, computed[0].descriptors)
