"""Tone mapping for machines: linear HDR to 8 bits, keeping feature matches across lighting changes."""

import importlib
from typing import TYPE_CHECKING, Any

from dotmo.errors import InputError

if TYPE_CHECKING:
    from dotmo.api import load, save, tone_map
    from dotmo.operators.stream import Stream

__version__ = "0.2.0"
__all__ = ["InputError", "Stream", "load", "save", "tone_map"]

# The module that defines each lazily imported name.
_LAZY_EXPORTS = {
    "load": "dotmo.api",
    "save": "dotmo.api",
    "tone_map": "dotmo.api",
    "Stream": "dotmo.operators.stream",
}


def __getattr__(name: str) -> Any:
    """Import the public API on first use, so that `dotmo --help` does not import torch."""
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module 'dotmo' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY_EXPORTS[name]), name)
