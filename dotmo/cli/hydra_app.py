"""Runs a command under Hydra, with path arguments kept verbatim and errors reported in one line."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from dotmo.errors import InputError, get_first_line

_PATH_KEY = re.compile(
    r"\+{0,2}(data\.(root|rendered|photos|validation_root|cache)|fit_root|model|init|output|cache|weights\.\w+)"
)
_NAME_LISTS = ("data.scenes", "data.validation")


def _quote_value(text: str) -> str:
    """Quote `text` for an override. Hydra's grammar and then OmegaConf's each remove one layer of escapes."""
    text = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    return "'" + re.sub(r"(\\*)('|$)", lambda match: 2 * match[1] + (match[2] and "\\'"), text) + "'"


def protect_paths(overrides: Sequence[str]) -> list[str]:
    """Quote paths and scene names. Otherwise Hydra splits them at `,`, rejects `=(é` and parses 2024_01 as a number."""
    protected = []
    for override in overrides:
        key, _, value = override.partition("=")
        if value != "null" and not re.fullmatch(r"(['\"]).*\1", value):
            if _PATH_KEY.fullmatch(key):
                override = f"{key}={_quote_value(os.path.expanduser(value))}"  # noqa: PTH111
            elif key in _NAME_LISTS and not value.startswith(("['", '["')):
                names = value[1:-1].split(",") if re.fullmatch(r"\[.*\]", value) else [value]
                override = f"{key}=[{','.join(_quote_value(name.strip()) for name in names if name)}]"
        protected.append(override)
    return protected


class _HydraBypassError(BaseException):
    """Wraps a user error so that it bypasses Hydra's `except Exception`, which would print an extra line."""


def _to_input_error(error: Exception, command: str) -> InputError:
    if isinstance(error.__cause__, InputError):
        return error.__cause__
    if launcher := re.search(r"Could not find 'hydra/launcher/(joblib|submitit)", str(error)):
        return InputError(f"run `pip install hydra-{launcher[1]}-launcher` (dotmo's `launchers` extra) for this sweep")
    return InputError(f"{' '.join(str(error).split()):.300}; see `dotmo {command} --help`")


def check_config(config: Any) -> None:
    """Check the type of every setting in a composed config."""
    from omegaconf import OmegaConf

    from dotmo.config import make_example_lookup
    from dotmo.operators.registry import operator_class
    from dotmo.settings import check_types, iterate_settings

    settings: Any = OmegaConf.to_container(config, resolve=True)
    targets = {key[:-1]: str(value) for key, value in iterate_settings(settings) if key[-1] == "_target_"}
    if isinstance(settings.get("trainer"), dict):
        targets.setdefault(("trainer",), "lightning.Trainer")
    try:
        receivers = {key: resolve_name(target) for key, target in targets.items()}
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{get_first_line(error)}; check the _target_ that names it") from None
    if isinstance(settings.get("operator"), dict):
        receivers["operator",] = operator_class(str(settings["operator"].get("kind")))
    check_types(settings, make_example_lookup(), receivers)


def run_with_hydra(name: str, task: Callable[[Any], None], overrides: Sequence[str]) -> int:
    """Compose a config and run `task` on it, once per job of a sweep.

    Args:
        name: The subcommand, which is also the name of its config in `conf/`.
        task: Receives the composed and type-checked config.
        overrides: The command-line arguments.

    Returns:
        Exit status 0.

    Raises:
        InputError: An override or the config is invalid.
    """
    import hydra
    import yaml
    from hydra.errors import HydraException
    from omegaconf.errors import OmegaConfBaseException

    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises errors instead of printing them.
    argv = sys.argv
    sys.argv = [f"dotmo {name}", *protect_paths(overrides)]

    def restore_argv_and_run(config: Any) -> None:
        sys.argv = argv  # Lightning starts its other ranks with it.
        try:
            check_config(config)
            task(config)
        except (InputError, OSError) as error:
            raise _HydraBypassError(error) from None
        except (HydraException, OmegaConfBaseException) as error:
            raise _HydraBypassError(_to_input_error(error, name)) from None

    try:
        hydra.main("pkg://dotmo.conf", name, version_base="1.3")(restore_argv_and_run)()
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise _to_input_error(error, name) from None
    except _HydraBypassError as wrapper:
        raise wrapper.args[0] from None
    finally:
        sys.argv = argv
    return 0


def to_optional_path(text: object) -> Path | None:
    return None if text is None else Path(str(text))


def get_job_directory() -> Path:
    """Return the output directory of the current Hydra job."""
    from hydra.core.hydra_config import HydraConfig

    return Path(HydraConfig.get().runtime.output_dir)


def get_override_keys() -> list[str]:
    """Return the config keys that the command line overrides."""
    from hydra.core.hydra_config import HydraConfig

    return [override.lstrip("+").partition("=")[0] for override in HydraConfig.get().overrides.task]
