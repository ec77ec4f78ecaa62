"""Type validation of operator settings and Hydra configs."""

import json
import re
from pathlib import Path

import pytest
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf

import dotmo
from dotmo.cli.hydra_app import check_config
from dotmo.config import list_group_options, read_group
from dotmo.settings import check_types, iterate_settings


def compose_checked_config(config_name, *overrides):
    with initialize_config_module("dotmo.conf", version_base="1.3"):
        config = compose(config_name, list(overrides))
    check_config(config)
    return config


def is_non_string(value):
    return isinstance(value, int | float | dict) or (isinstance(value, list) and value and is_non_string(value[0]))


@pytest.mark.parametrize("name", list_group_options("operator"))
def test_load_string_for_non_string_setting_raises_input_error(name):
    for key, value in iterate_settings(read_group("operator", name)):
        if is_non_string(value):
            with pytest.raises(dotmo.InputError, match=re.escape(f'{".".join(key)}="flase": give')):
                dotmo.load(name, [f"{'.'.join(key)}=flase"])


@pytest.mark.parametrize("config_name", ["train", "evaluate"])
@pytest.mark.slow
def test_check_config_string_for_non_string_setting_raises_input_error(config_name):
    config = compose_checked_config(config_name)
    for key, value in iterate_settings(OmegaConf.to_container(config)):
        if is_non_string(value) and key != ("trainer", "devices"):  # Lightning accepts a string for it.
            invalid_config = config.copy()
            OmegaConf.update(invalid_config, ".".join(key), "flase", merge=False)
            with pytest.raises(dotmo.InputError, match=f'{key[-1]}="flase"'):
                check_config(invalid_config)


@pytest.mark.parametrize(
    ("override", "expected_type"),
    [
        ("log_domain=0", "true or false"),
        ("gain=true", "a number"),
        ("gain=", "a number"),
        ("radius=2.5", "a whole number"),
        ("guidance.repaired=null", "true or false"),
        ("guidance.theta1_range=[1,x]", "a number for each element"),
        ("guidance.theta1_range=3", "a list"),
    ],
)
def test_map_override_of_wrong_type_reports_expected_type(override, expected_type, crop, save, dotmo_cli):
    status, _, (error,) = dotmo_cli("map", save("a.exr", crop), "out", "--operator", "svr", "--set", override)
    assert status == 1 and override.partition("=")[0] in error and f"give {expected_type}" in error


def test_load_yaml_value_of_wrong_type_raises_input_error():
    Path("custom.yaml").write_text(json.dumps({**read_group("operator", "btmo"), "log_domain": "flase"}))
    with pytest.raises(dotmo.InputError, match=r"custom\.yaml: log_domain"):
        dotmo.load("custom.yaml")


def test_check_types_annotation_takes_precedence_over_examples():
    def target(rate: float, size: tuple[int, int], limit: int | None, directory: Path): ...

    valid_settings = {"rate": 0.5, "size": [2, 3], "limit": None, "directory": "output"}
    check_types(valid_settings, lambda key: [1], {(): target})
    for name, value in {"rate": "x", "size": [2], "limit": 1.5, "directory": 3}.items():
        with pytest.raises(dotmo.InputError, match=name):
            check_types({**valid_settings, name: value}, lambda key: [1], {(): target})


@pytest.mark.parametrize(
    ("config_name", "overrides"),
    [
        ("train", "experiment=finetune data.held_out=0.1 data.photo_share=1"),
        ("train", "trainer.devices=[0,1] trainer.gradient_clip_val=null +trainer.precision=32"),
        ("train", "experiment=baseline operator=drago search.choices.gain=[1,2.5]"),
        ("evaluate", "cache=null operators=cnn device=cpu protocol.motion.degrees=5"),
    ],
)
def test_check_config_valid_overrides_are_accepted(config_name, overrides):
    assert compose_checked_config(config_name, *overrides.split()) != compose_checked_config(config_name)


@pytest.mark.parametrize("group", ["experiment", "objective", "operator", "protocol", "trainer"])
def test_check_config_every_shipped_option_is_accepted(group):
    for name in list_group_options(group):
        config_name = "evaluate" if group == "protocol" or name.startswith("results_") else "train"
        assert compose_checked_config(config_name, f"{group}={name}")


@pytest.mark.parametrize(
    "command",
    [
        "train seed=abc",
        "train trainer.enable_progress_bar=flase",
        "evaluate seed=abc",
        "evaluate seed=1.5",
        "evaluate seed=-1",
        "evaluate device=gpu",
        "evaluate protocol.controls=flase",
        "evaluate baseline=bandpas",
        "evaluate operators=[bandpass,log] baseline=exposure",
        "evaluate operators=log features=sift data.scenes=room_1_1 protocol.frames=2 protocol.columns=[scroe]",
    ],
)
def test_main_invalid_override_prints_one_error_line(command, dotmo_cli):
    status, _, (error,) = dotmo_cli(*command.split())
    assert status == 1 and command.split()[-1].partition("=")[0] in error


def test_check_config_unknown_target_raises_input_error():
    with pytest.raises(dotmo.InputError, match="Protocl"):
        compose_checked_config("evaluate", "protocol._target_=dotmo.evaluation.protocol.Protocl")


def test_evaluate_without_default_baseline_uses_first_operator(dotmo_cli):
    overrides = "operators=[log,bandpass] features=sift data.scenes=room_1_1 protocol.frames=2"
    assert "vs log" in dotmo_cli("evaluate", *overrides.split())[1]
