"""Keeps Hydra from overwriting a foreign `multirun.yaml` in a sweep's directory."""

import re
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from dotmo.cli.hydra_app import _HydraBypassError
from dotmo.errors import InputError
from dotmo.io.ownership import check_overwrite

_DOTMO_RECORD_PATTERN = re.compile(rb"hydra:\r?\n.*\n +app_name: dotmo ", re.DOTALL)


class SweepGuard(Callback):
    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        record = Path(config.hydra.sweep.dir, "multirun.yaml")
        try:
            if not (record.is_file() and _DOTMO_RECORD_PATTERN.match(record.read_bytes())):
                check_overwrite(record, remedy="give another output=")
        except InputError as error:
            raise _HydraBypassError(error) from None  # Hydra turns a callback's other errors into warnings.
