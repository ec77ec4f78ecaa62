"""Direct access to the YAML files of the Hydra config groups, for commands that do not run Hydra."""

import re
from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from dotmo.errors import InputError
from dotmo.io.text import read_text
from dotmo.settings import ExampleLookup, KeyPath, iterate_settings

CONFIG_DIRECTORY = Path(str(files("dotmo.conf")))


def list_group_options(group: str) -> list[str]:
    """List the options of a config group such as "operator", in alphabetical order."""
    return sorted(path.stem for path in (CONFIG_DIRECTORY / group).glob("*.yaml"))


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML mapping without resolving its interpolations."""
    try:
        settings = OmegaConf.to_container(OmegaConf.create(read_text(path).expandtabs(2)))
    except (yaml.YAMLError, OmegaConfBaseException, AssertionError) as error:
        raise InputError(f"{path}: not valid YAML ({' '.join(str(error).split())}); correct the syntax") from None
    if not isinstance(settings, dict):
        raise InputError(f"{path}: expected a mapping of `key: value` lines")
    return cast(dict[str, Any], settings)


_read_cached_yaml = cache(read_yaml)  # Parsing takes longer than tone mapping a small image.


def read_group(group: str, name: str) -> dict[str, Any]:
    """Return a mutable copy of the settings in `conf/<group>/<name>.yaml`."""
    if name not in list_group_options(group):
        raise InputError(f"unknown {group} {name!r}; choose from {', '.join(list_group_options(group))}")
    return deepcopy(_read_cached_yaml(CONFIG_DIRECTORY / group / f"{name}.yaml"))


@cache
def _collect_shipped_values(group: str) -> dict[KeyPath, list[object]]:
    values = defaultdict(list)
    for path in sorted((CONFIG_DIRECTORY / group).rglob("*.yaml")):
        is_global = re.search(r"^# *@package +_global_", read_text(path), re.MULTILINE)
        package = () if is_global else path.relative_to(CONFIG_DIRECTORY).parent.parts
        settings = _read_cached_yaml(path)
        for key, value in [(package, settings), *iterate_settings(settings, package)]:
            values[key].append(value)
    return dict(values)


def make_example_lookup(group: str = "") -> ExampleLookup:
    """Create a lookup of the values that the shipped config files assign to each setting.

    Args:
        group: Config group to search. By default, all files are searched.

    Returns:
        A function from a key path, relative to `group`, to its values.
    """
    return lambda key: _collect_shipped_values(group).get((*Path(group).parts, *key), [])


def apply_overrides(settings: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Apply command-line overrides to an operator's settings.

    Args:
        settings: Nested settings. They are not modified.
        overrides: KEY=VALUE strings, with dots between nested keys. Each key must exist in `settings`.

    Returns:
        The updated settings.
    """
    config = OmegaConf.create(settings)
    OmegaConf.set_struct(config, True)
    for override in overrides:
        try:
            config.merge_with(OmegaConf.from_dotlist([override]))
        except (yaml.YAMLError, OmegaConfBaseException, TypeError):
            keys = ", ".join(key for key in settings if key != "kind")
            raise InputError(f"cannot set {override!r}; write KEY=VALUE with a key from {keys}") from None
    return cast(dict[str, Any], OmegaConf.to_container(config))
