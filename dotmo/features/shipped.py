"""The bundled weights of `tilde` and `ldahash`, which `python -m dotmo.features.fit` writes."""

from functools import cache
from pathlib import Path

from dotmo.io.models import ModelFile, read_model

FITTED_DIRECTORY = Path(__file__).parent / "fitted"


@cache
def load_fitted_model(name: str) -> ModelFile:
    """Read the bundled model of the feature `name`."""
    return read_model(FITTED_DIRECTORY / f"{name}.safetensors")
