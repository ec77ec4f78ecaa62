"""Train an operator on the bundled scenes or on yours (Hydra overrides, such as data.root=DIR)."""

import json
from typing import Any

from dotmo.cli.hydra_app import get_job_directory, get_override_keys, run_with_hydra, to_optional_path


def _format_report(report: dict[str, Any]) -> str:
    lines = [f"On {report['validated_on']}:"]
    for stage in ("before", "after"):
        scores = (f"{name} {round(value, 2):.12g}" for name, value in report[stage].items())
        lines.append(f"{stage:>7}: {', '.join(scores)}")
    return "\n".join(lines)


def _format_missing_gain(report: dict[str, Any]) -> list[str]:
    before = report["before"]
    after = report["after"]
    if after["merit"] <= before["merit"] and not before.get("step"):
        return ["Training gave no gain: the model scores no better than the one that it started from."]
    if after.get("step") == 0:
        return ["Tuning gave no gain: the model has the weights of step 0."]
    return []


def _run_job(config: Any) -> None:
    from dotmo import __version__
    from dotmo.cli import run_record
    from dotmo.cli.run_inputs import substitute_snapshots
    from dotmo.cli.training_job import (
        MODEL_FILE_NAME,
        get_data_settings,
        prepare_training,
        train_model,
        validate_overrides_used,
    )
    from dotmo.data.scenes import list_scene_directories
    from dotmo.datasets.loading import load_training_scenes
    from dotmo.io.ownership import write_owned_file
    from dotmo.training.dataset import create_training_data
    from dotmo.training.monitor import log_hyperparameters
    from dotmo.training.recipe import CHECKPOINT_FILE_NAME

    run_directory = get_job_directory()
    override_keys = get_override_keys()
    if record := run_record.read_run_record(run_directory):
        config = run_record.resolve_run_config(config, record, run_directory, override_keys)
        run_record.restore_snapshots(config, record, run_directory)
    operator, recipe = prepare_training(substitute_snapshots(config, run_directory) if record else config)
    if not record:
        validate_overrides_used(config, override_keys)
    scene_directories = list_scene_directories(to_optional_path(config.data.root), config.data.scenes)
    data_settings = get_data_settings(config)
    data = create_training_data(load_training_scenes(scene_directories, data_settings), data_settings)
    run_record.register_run(run_directory, config, data, record, override_keys)
    messages = []
    if record and record.dotmo_version != __version__:
        record_path = run_directory / run_record.RECORD_FILE_NAME
        messages.append(f"An earlier release started this run. It used the settings in {record_path}.")
    if record and all((run_directory / name).exists() for name in (run_record.REPORT_FILE_NAME, CHECKPOINT_FILE_NAME)):
        messages.append("This run had already finished, and this is its result. To train again, give another output=.")
    if (report := train_model(operator, recipe, data, run_directory, {})) is not None:
        write_owned_file(run_directory / run_record.REPORT_FILE_NAME, json.dumps(report, indent=1))
        settings = run_record.get_run_settings(config) | {"operator": operator.settings}
        log_hyperparameters(run_directory, settings, report)
        messages.append(f"Model: {run_directory / MODEL_FILE_NAME}")
        print(_format_report(report), *_format_missing_gain(report), *messages, sep="\n")


def run(overrides: list[str]) -> int:
    return run_with_hydra("train", _run_job, overrides)
