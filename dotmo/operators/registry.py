"""Operators from plain settings. A model file can name only the kinds listed here."""

import importlib
from typing import Any

from dotmo.config import make_example_lookup
from dotmo.errors import InputError, get_first_line
from dotmo.operators.base import Operator
from dotmo.settings import check_types

KINDS = {
    "bandpass": "bandpass.Bandpass",
    "bilateral": "bilateral.BilateralOperator",
    "chiu": "chiu.Chiu",
    "clahe": "clahe.Clahe",
    "cnn": "cnn.CnnOperator",
    "drago": "drago.Drago",
    "durand": "durand.Durand",
    "exposure": "exposure.Exposure",
    "log": "log.Log",
    "mantiuk": "mantiuk.Mantiuk",
    "pyramid": "pyramid.PyramidOperator",
    "reinhard": "reinhard.Reinhard",
    "reinhard_local": "reinhard.ReinhardLocal",
    "svr": "bilateral.SvrOperator",
}


def operator_class(kind: str) -> type[Operator]:
    if kind not in KINDS:
        raise InputError(f"unknown operator kind {kind!r}; this version has {', '.join(KINDS)}")
    module, _, name = KINDS[kind].partition(".")
    return getattr(importlib.import_module(f"dotmo.operators.{module}"), name)


def build_operator(settings: dict[str, Any]) -> Operator:
    """An untrained operator from its `kind` and its constructor's arguments."""
    arguments = dict(settings)
    if arguments.get("kind") is None:
        raise InputError(f"the required key `kind` is missing; set it to one of {', '.join(KINDS)}")
    kind = str(arguments.pop("kind"))
    check_types(arguments, make_example_lookup("operator"), {(): operator_class(kind)})
    try:
        operator = operator_class(kind)(**arguments)
    except TypeError as error:
        raise InputError(f"settings do not fit a {kind} operator ({get_first_line(error)})") from None
    operator.settings = settings
    return operator
