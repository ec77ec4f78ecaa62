"""The Python API: `load`, `save` and `tone_map`."""

import os
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dotmo.config import apply_overrides, read_group, read_yaml
from dotmo.errors import InputError, get_first_line
from dotmo.io.arrays import ImageLike, make_linear_batch
from dotmo.io.models import ModelFile, is_model_file, read_model, write_model
from dotmo.io.ownership import check_overwrite
from dotmo.operators.base import Operator, to_bytes
from dotmo.operators.registry import build_operator
from dotmo.settings import iterate_settings

DEFAULT_OPERATOR = "pyramid"
WEIGHTS_DIRECTORY = Path(__file__).parent / "weights"

PathLike = str | os.PathLike[str]


def _find_shipped_weights(name: str, settings: dict[str, Any]) -> dict[str, torch.Tensor]:
    """Return the weights of a shipped model of the same kind, or {} if there is none.

    The model called `name` is preferred, and otherwise the one with the most settings equal to `settings`.
    """
    flat_settings = dict(iterate_settings(settings))
    similarities = {}
    for path in sorted(WEIGHTS_DIRECTORY.glob("*.safetensors")):
        shipped_settings = read_group("operator", path.stem)
        if shipped_settings["kind"] == settings.get("kind"):
            equal_count = sum(flat_settings.get(key) == value for key, value in iterate_settings(shipped_settings))
            similarities[path] = (path.stem == name, equal_count)
    best_paths = [path for path, similarity in similarities.items() if similarity == max(similarities.values())]
    if len(best_paths) > 1:
        names = " and ".join(path.stem for path in best_paths)
        raise InputError(f"the settings match the shipped models {names} equally; name the file after one of them")
    return read_model(best_paths[0]).weights if best_paths else {}


def _build_with_isolated_rng(settings: dict[str, Any]) -> Operator:
    """Build an untrained operator without advancing the caller's random number generator."""
    with torch.random.fork_rng([]):
        return build_operator(settings)


def load(name_or_path: PathLike | None = None, overrides: Sequence[str] = ()) -> Operator:
    """Load a tone mapping operator.

    Args:
        name_or_path: An operator name such as "svr", a model file, or a YAML file of settings. Names and YAML files
            use the shipped weights. None selects the default operator.
        overrides: KEY=VALUE strings that replace settings, such as "gain=2".

    Returns:
        The operator, on the CPU, in evaluation mode and with frozen weights. Call `requires_grad_()` to train it.

    Raises:
        InputError: The name, the file or an override is invalid.
    """
    source = DEFAULT_OPERATOR if name_or_path is None else name_or_path
    path = Path(source)
    model = None
    if isinstance(source, str) and source.isidentifier():
        settings = read_group("operator", source)
    elif path.suffix.lower() in (".yaml", ".yml"):
        settings = read_yaml(path)
    else:
        model = read_model(path)
        settings = model.settings
    try:
        operator = _build_with_isolated_rng(apply_overrides(settings, overrides))
        operator.load_state_dict(model.weights if model else _find_shipped_weights(path.stem, settings))
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    except RuntimeError as error:
        raise InputError(
            f"{source}: weights do not fit the settings ({get_first_line(error)}); train a model with these settings"
        ) from None
    return operator.eval().requires_grad_(False)


def _check_restorable(operator: Operator) -> None:
    """Raise an InputError unless `operator` can be rebuilt from its settings and its state dict."""
    if not isinstance(operator, Operator) or not hasattr(operator, "settings"):
        raise InputError(f"operator must be an operator returned by dotmo.load, got {type(operator).__name__}")
    restored = _build_with_isolated_rng(operator.settings)
    try:
        restored.load_state_dict(operator.state_dict())
    except RuntimeError as error:
        raise InputError(f"the operator's weights do not fit its settings ({get_first_line(error)})") from None
    # An assignment such as `operator.gain = 2` does not update `operator.settings`, so the file would lose it.
    setting_names = [key[-1] for key, _ in iterate_settings(operator.settings)]
    for module, restored_module in zip(operator.modules(), restored.modules()):
        for name in setting_names:
            value = getattr(module, name, None)
            expected = getattr(restored_module, name, None)
            if isinstance(expected, int | float | str) and value != expected:
                raise InputError(
                    f"the attribute {name}={value!r} differs from the operator's setting {expected!r}; "
                    "pass it to dotmo.load as an override"
                )


def save(operator: Operator, path: PathLike) -> None:
    """Write an operator's settings and weights atomically to a model file that `load` and `--model` read.

    Args:
        operator: An operator of any kind, on any device. The overrides that it was loaded with are saved.
        path: Output file with the suffix .safetensors. An existing dotmo model is replaced, and missing parent
            directories are created.

    Raises:
        InputError: `path` has another suffix or holds a file that dotmo did not write, or the operator was modified
            so that its settings no longer describe it.
    """
    _check_restorable(operator)
    output_path = Path(path)
    if output_path.suffix.lower() != ".safetensors":
        raise InputError(f"{output_path}: a model file must have the suffix .safetensors")
    if not is_model_file(output_path):
        check_overwrite(output_path)
    write_model(output_path, ModelFile(operator.settings, operator.state_dict()))


def select_device(name: str | torch.device | None = None) -> torch.device:
    """Resolve and validate a device.

    Args:
        name: "cpu", "cuda", "cuda:N" or a device. None selects CUDA if it is available, and otherwise the CPU.

    Returns:
        A device that exists on this machine.
    """
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
        backend = torch.get_device_module(device)
    except (RuntimeError, TypeError):
        raise InputError(f"device={name}: expected cpu, cuda or cuda:N") from None
    if not backend.is_available():
        device_type = device.type.upper()
        raise InputError(
            f"PyTorch finds no {device_type} device; use the CPU or install a {device_type} build of PyTorch"
        )
    if device.type != "cpu" and (device.index or 0) >= backend.device_count():
        raise InputError(f"device={name}: the index must be less than the device count, {backend.device_count()}")
    return device


def tone_map(
    image: ImageLike,
    operator: PathLike | Operator | None = None,
    *,
    bgr: bool = False,
    encoding: str | None = None,
    device: str | torch.device | None = None,
) -> np.ndarray:
    """Tone map one image, with the same result as `dotmo map`.

    Args:
        image: A path, a Pillow image, or an (H, W) or (H, W, 1 to 4) array or tensor. It is not modified.
        operator: A loaded operator, or a name or path for `load`. A loaded operator stays on its device.
        bgr: Whether an array or tensor has BGR channel order.
        encoding: "linear", "srgb" or a gamma such as "2.2". By default, files are decoded by their tags, uint8 arrays
            as sRGB and other arrays as linear.
        device: Device to run on. The default is the GPU that holds `image` or `operator`, or else CUDA if it is
            available.

    Returns:
        The uint8 (H, W) output.
    """
    operator = operator if isinstance(operator, Operator) else load(operator)
    batch = make_linear_batch(image, bgr, encoding)
    weights = [*operator.parameters(), *operator.buffers()]
    if device is None:
        device = next((tensor.device for tensor in (batch, *weights) if not tensor.is_cpu), None)
    batch = batch.to(select_device(device))
    if any(tensor.device != batch.device for tensor in weights):
        operator = deepcopy(operator).to(batch.device)  # Module.to would move the caller's operator in place.
    with torch.no_grad():
        return to_bytes(operator(batch))[0, 0].cpu().numpy()
