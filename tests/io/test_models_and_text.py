"""Model files and user-written text files."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import dotmo
from dotmo import InputError
from dotmo.api import WEIGHTS_DIRECTORY
from dotmo.io.models import ModelFile, write_model
from dotmo.io.text import read_numbers

MODEL_PATH = Path("m.safetensors")
TEXT_VARIANTS = [
    lambda text: text,
    lambda text: text.replace("\n", "\r\n"),
    lambda text: "\ufeff" + text,
    lambda text: text.replace(" ", "\t"),
    lambda text: "\n" + text.replace("\n", " \n\n"),
]


def test_write_model_round_trip_preserves_output(crop):
    operator = dotmo.load("svr", ["gain=2"])
    write_model(MODEL_PATH, ModelFile(operator.settings, operator.state_dict()))
    assert np.array_equal(dotmo.tone_map(crop, MODEL_PATH), dotmo.tone_map(crop, operator))


@pytest.mark.parametrize("corrupt", [lambda data: data[:-40], lambda data: data[:-2] + b"\1\1", lambda data: b"hello"])
def test_load_corrupt_model_raises_input_error(corrupt):
    MODEL_PATH.write_bytes(corrupt((WEIGHTS_DIRECTORY / "cnn.safetensors").read_bytes()))
    with pytest.raises(InputError, match=r"^m.safetensors: damaged"):
        dotmo.load(MODEL_PATH)


@pytest.mark.parametrize(("metadata", "message"), [(None, "not a dotmo model"), ({"dotmo_format": "99"}, "upgrade")])
def test_load_foreign_or_newer_format_raises_input_error(metadata, message):
    save_file({"weight": torch.ones(2)}, MODEL_PATH, metadata)
    with pytest.raises(InputError, match=message):
        dotmo.load(MODEL_PATH)


def test_load_import_path_as_kind_raises_input_error():
    write_model(MODEL_PATH, ModelFile({"kind": "pathlib.Path", "_target_": "pathlib.Path"}, {}))
    with pytest.raises(InputError, match="unknown operator kind"):
        dotmo.load(MODEL_PATH)


@pytest.mark.parametrize("reformat", TEXT_VARIANTS)
def test_read_text_whitespace_and_bom_variants_parse_equally(reformat):
    Path("H").write_bytes(reformat("1 0 2.5e1\n0 1 -3\n0 0 1\n").encode())
    assert read_numbers(Path("H"), 3).tolist() == [[1, 0, 25], [0, 1, -3], [0, 0, 1]]
    Path("a.yaml").write_bytes(reformat("kind: exposure\nwhite_quantile: 0.9\ngamma: 2\n").encode())
    assert dotmo.load("a.yaml").settings == {"kind": "exposure", "white_quantile": 0.9, "gamma": 2}


@pytest.mark.parametrize("text", ["", "1,5 0 0", "1 2 3\n4 5", "1 2 nan"])
def test_read_numbers_invalid_table_raises_input_error(text):
    Path("H").write_text(text)
    with pytest.raises(InputError, match=r"^H: .*3 numbers per line"):
        read_numbers(Path("H"), 3)
