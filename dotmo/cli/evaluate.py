"""Compare operators, features and scenes, and write a report (Hydra overrides, such as data.root=DIR)."""

import re
from typing import Any

from dotmo.cli.hydra_app import get_job_directory, get_override_keys, run_with_hydra


def _run_job(config: Any) -> None:
    from dotmo.cli.evaluation_job import evaluate

    evaluate(config, get_job_directory(), get_override_keys())


def run(overrides: list[str]) -> int:
    # Hydra would parse `features=` as a config group selection, but its value is a list of feature names.
    overrides = [re.sub(r"^features=", "feature_names=", override) for override in overrides]
    return run_with_hydra("evaluate", _run_job, overrides)
