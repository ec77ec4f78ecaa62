"""Model files: one .safetensors file whose metadata holds the settings, a checksum and a format version."""

import json
from copy import deepcopy
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialize_tensors
from torch import Tensor

from dotmo.errors import InputError, get_first_line
from dotmo.io.atomic import write_atomically

FORMAT_VERSION = 2
FORMAT_KEY = "dotmo_format"
# Settings of the `cnn` operator that were constants in the code that wrote format 1.
FORMAT_1_CNN_SETTINGS = {
    "dilations": [1, 2],
    "floor": 0.1,
    "finish": 0.6,
    "bands": {
        "sigmas": [0.8, 1.3, 2.1, 3.5, 8.0],
        "weights": [0.0, 1.5, 1.5, 1.5, 1.5, 0.0],
        "weight_span": 4.0,
        "gain_span": 2.0,
        "theta1": 6.0,
        "theta2": 0.4,
        "radius": 3,
        "stride": 2,
        "keypoint_sizes": [[1.0, 1.3, 2.0], [1.8, 2.1, 3.2], [3.2, 3.5, 5.5]],
    },
}


@dataclass
class ModelFile:
    """Contents of a model file.

    Attributes:
        settings: The model's `kind` and constructor arguments, as JSON-compatible values.
        weights: State dict.
        trained_on: Comma-separated names of the training scenes.
    """

    settings: dict[str, Any]
    weights: dict[str, Tensor]
    trained_on: str = ""


def migrate_format_1_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Add the settings that format 1 did not store."""
    return settings | deepcopy(FORMAT_1_CNN_SETTINGS) if settings.get("kind") == "cnn" else settings


def compute_checksum(model: ModelFile) -> str:
    """Return the hexadecimal SHA-256 digest of a model's settings and weights."""
    digest = sha256(json.dumps(model.settings, sort_keys=True).encode())
    for name in sorted(model.weights):
        digest.update(model.weights[name].detach().cpu().float().numpy().tobytes())
    return digest.hexdigest()


def write_model(path: Path, model: ModelFile) -> None:
    """Write `model` atomically in the current format. Its weights may be on any device."""
    metadata = {
        FORMAT_KEY: str(FORMAT_VERSION),
        "settings": json.dumps(model.settings),
        "trained_on": model.trained_on,
        "sha256": compute_checksum(model),
    }
    # safetensors rejects tensors that share memory, such as tied weights.
    weights = {name: tensor.detach().cpu().clone().contiguous() for name, tensor in model.weights.items()}
    write_atomically(path, serialize_tensors(weights, metadata))


def is_model_file(path: Path) -> bool:
    """Return whether `path` is a safetensors file with dotmo's metadata. Only the header is read."""
    if not path.is_file():
        return False
    try:
        with safe_open(path, "pt") as file:
            return FORMAT_KEY in (file.metadata() or {})
    except SafetensorError:
        return False


def read_model(path: Path) -> ModelFile:
    """Read a model file and verify its checksum.

    Args:
        path: Model file in the current or an earlier format.

    Returns:
        The model, with its weights on the CPU and its settings migrated to the current format.

    Raises:
        InputError: The file is missing, corrupt, not a dotmo model, or in a newer format.
    """
    if not path.is_file():
        raise InputError(f"{path}: no such model file; check the path")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if FORMAT_KEY not in metadata:
                raise InputError(f"{path}: not a dotmo model; use a file written by `dotmo train` or `dotmo.save`")
            if (version := int(metadata[FORMAT_KEY])) > FORMAT_VERSION:
                raise InputError(
                    f"{path}: model format {version} is newer than the supported format {FORMAT_VERSION}; upgrade dotmo"
                )
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        model = ModelFile(dict(json.loads(metadata["settings"])), weights, metadata["trained_on"])
        if compute_checksum(model) != metadata["sha256"]:
            raise ValueError("checksum mismatch")
    except InputError:
        raise
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: damaged or not a model file ({get_first_line(error)}); copy it again") from None
    return replace(model, settings=migrate_format_1_settings(model.settings)) if version == 1 else model
