"""A training run's directory. The same command resumes its own run, and no other command may overwrite it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf

from dotmo import __version__
from dotmo.cli.run_inputs import (
    SNAPSHOT_NAMES,
    compute_input_digests,
    get_shipped_model_names,
    load_model_file,
)
from dotmo.cli.run_migration import (
    compute_format_2_digests,
    is_legacy_model,
    is_legacy_report,
    migrate_settings,
    recover_shipped_model,
)
from dotmo.cli.training_job import MODEL_FILE_NAME, to_container, write_owned_model
from dotmo.errors import InputError
from dotmo.io.atomic import write_atomically
from dotmo.io.ownership import check_overwrite, hash_file, record_ownership
from dotmo.training.dataset import TrainingData
from dotmo.training.recipe import CHECKPOINT_FILE_NAME, REGRESSED_FILE_NAME

FORMAT_VERSION = 3
RECORD_FILE_NAME = "settings.json"
REPORT_FILE_NAME = "report.json"
DEFINING_KEYS = ("operator", "guidance", "consumer", "objective", "data", "search", "init", "seed", "validation_seed")
WORKERS_KEY = "guidance.tune.workers"  # It changes no result.
OVERWRITE_REMEDY = "move it or give another output="


@dataclass
class RunRecord:
    """The content of `settings.json`."""

    format_version: int
    settings: dict[str, Any]
    input_digests: dict[str, str]  # Empty in format 1.
    dotmo_version: str | None  # Of the release that started the run; None for formats 1 and 2.
    override_keys: list[str]  # The keys that the command line set.
    started_in_format_1: bool


def get_run_settings(config: DictConfig) -> dict[str, Any]:
    """Return the settings that determine a run's result."""
    settings = {key: value for key, value in to_container(config).items() if key in DEFINING_KEYS}
    settings.get("guidance", {}).get("tune", {}).pop(WORKERS_KEY.rpartition(".")[2], None)
    return settings


def read_run_record(run_directory: Path) -> RunRecord | None:
    """Return the record of the run to resume, or None if the directory holds no saved work.

    Raises:
        InputError: The directory holds no run, but has foreign files under a run's file names.
    """
    try:
        content = json.loads((run_directory / RECORD_FILE_NAME).read_bytes())
    except (FileNotFoundError, ValueError):
        content = None
    if not (isinstance(content, dict) and {"operator", "objective", "data", "seed"} <= set(content)):
        check_overwrite(
            *(run_directory / name for name in (RECORD_FILE_NAME, CHECKPOINT_FILE_NAME, REGRESSED_FILE_NAME)),
            remedy=OVERWRITE_REMEDY,
        )
        return None
    if not any(
        (run_directory / name).exists() for name in (MODEL_FILE_NAME, CHECKPOINT_FILE_NAME, REGRESSED_FILE_NAME)
    ):
        return None
    format_version = content.get("format", 2 if "frames" in content else 1)
    if format_version > FORMAT_VERSION:
        raise InputError(f"{run_directory / RECORD_FILE_NAME}: written by a newer dotmo; upgrade to resume it")
    return RunRecord(
        format_version,
        {key: value for key, value in content.items() if key in DEFINING_KEYS},
        content.get("input_digests") or content.get("frames", {}),
        content.get("dotmo_version"),
        content.get("override_keys", []),
        content.get("started_in_format_1", format_version == 1),
    )


def _select_comparable_value(config: DictConfig, key: str) -> Any:
    """A config group is identified by its type or by its keys, since its default values change between releases."""
    if key == "operator":
        return config.operator.kind
    if key == "consumer":
        return config.consumer.get("feature", config.consumer.get("keeps"))
    value = OmegaConf.select(config, key)
    return set(value) if isinstance(value, DictConfig) else value


def _list_identifying_keys(record: RunRecord, override_keys: Sequence[str]) -> list[str]:
    """The settings that a command must share with a run of an earlier release."""
    keys = {*override_keys, *record.override_keys, "data.root", "data.scenes", "data.photos", "data.rendered", "seed"}
    if not record.started_in_format_1:  # In format 1, experiment=finetune named another init and consumer.
        keys |= {"init", "consumer", "operator"} if "experiment" in keys else {"init"}
    if record.started_in_format_1:
        keys.discard("guidance.tune.keypoints")  # Its unit has changed.
    return sorted(key for key in keys - {WORKERS_KEY} if key.partition(".")[0] in DEFINING_KEYS)


def resolve_run_config(
    config: DictConfig, record: RunRecord, run_directory: Path, override_keys: Sequence[str]
) -> DictConfig:
    """Return the config to resume with. A run of an earlier release keeps its settings, whatever conf/ holds now.

    Args:
        config: The config composed from the command line.
        record: The stored run.
        run_directory: The run's directory, for messages.
        override_keys: The keys that the command line set.

    Raises:
        InputError: The command is not the one that started the run.
    """
    if record.dotmo_version == __version__:
        settings = json.loads(json.dumps(get_run_settings(config)))
        changed_keys = [key for key in DEFINING_KEYS if settings.get(key) != record.settings.get(key)]
        resolved = config
    else:
        settings = migrate_settings(record.settings, record.format_version)
        resolved = cast(DictConfig, OmegaConf.create(to_container(config) | settings))
        if resolved.guidance.get("tune"):
            OmegaConf.update(resolved, WORKERS_KEY, OmegaConf.select(config, WORKERS_KEY, default=0))
        changed_keys = [
            key
            for key in _list_identifying_keys(record, override_keys)
            if _select_comparable_value(config, key) != _select_comparable_value(resolved, key)
        ]
    if changed_keys:
        raise InputError(
            f"{run_directory}: holds a run with other settings ({', '.join(changed_keys)}); "
            "repeat its command or give another output="
        )
    return resolved


def _register_legacy_outputs(run_directory: Path) -> None:
    """Add the outputs of a format 1 or 2 run to the manifest of files that dotmo may overwrite."""
    report_path = run_directory / REPORT_FILE_NAME
    model_path = run_directory / MODEL_FILE_NAME
    if is_legacy_report(report_path):
        record_ownership(report_path, hash_file(report_path))
    if is_legacy_model(model_path, run_directory / CHECKPOINT_FILE_NAME):
        record_ownership(model_path, hash_file(model_path))


def restore_snapshots(config: DictConfig, record: RunRecord, run_directory: Path) -> None:
    """Write the snapshots of shipped models that the run lacks, as every run of format 1 or 2 does."""
    for key, name in get_shipped_model_names(config).items():
        path = run_directory / SNAPSHOT_NAMES[key]
        if record.format_version < FORMAT_VERSION:
            write_owned_model(
                path, recover_shipped_model(config, key, record.format_version, run_directory / CHECKPOINT_FILE_NAME)
            )
        elif not path.exists():
            write_owned_model(path, load_model_file(name))


def _check_inputs_unchanged(digests: dict[str, str], record: RunRecord, run_directory: Path) -> None:
    if changed_names := sorted({name for name, _ in digests.items() ^ record.input_digests.items()}):
        raise InputError(
            f"{run_directory}: holds a run on other input files ({', '.join(changed_names):.120} changed); "
            "give another output= to train on the current files"
        )


def register_run(
    run_directory: Path, config: DictConfig, data: TrainingData, record: RunRecord | None, override_keys: Sequence[str]
) -> None:
    """Check that the run's inputs are unchanged and that it overwrites no foreign file, then write its record.

    Args:
        run_directory: The run's directory.
        config: The run's config, before `substitute_snapshots`.
        data: The loaded scenes.
        record: The stored run, or None for a new run.
        override_keys: The keys that the command line set.
    """
    digests = compute_input_digests(config, data)
    if record and record.format_version == FORMAT_VERSION:
        _check_inputs_unchanged(digests, record, run_directory)
    elif record:
        if record.format_version == 2:
            _check_inputs_unchanged(compute_format_2_digests(data), record, run_directory)
        _register_legacy_outputs(run_directory)
    check_overwrite(run_directory / REPORT_FILE_NAME, run_directory / MODEL_FILE_NAME, remedy=OVERWRITE_REMEDY)
    if record is None:
        for key, name in get_shipped_model_names(config).items():
            write_owned_model(run_directory / SNAPSHOT_NAMES[key], load_model_file(name))
    elif record.format_version == FORMAT_VERSION:
        return
    content = get_run_settings(config) | {
        "format": FORMAT_VERSION,
        "dotmo_version": None if record else __version__,
        "started_in_format_1": bool(record and record.started_in_format_1),
        "override_keys": list(override_keys),
        "input_digests": digests,
    }
    write_atomically(run_directory / RECORD_FILE_NAME, json.dumps(content, indent=1).encode())
