"""`dotmo.save` writes what `dotmo.load` reads."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import dotmo
from dotmo.config import list_group_options
from dotmo.io.models import ModelFile, read_model, write_model

MODEL_PATH = Path("model.safetensors")


@pytest.mark.parametrize("name", list_group_options("operator"))
def test_save_any_operator_round_trips_settings_weights_and_output(name):
    operator = dotmo.load(name)
    for parameter in operator.parameters():  # The shipped weights must not be able to pass for the saved ones.
        parameter.add_(0.01 * torch.randn_like(parameter))
    image = torch.rand(1, 3, 32, 40)
    expected = operator(image)
    dotmo.save(operator, MODEL_PATH)
    restored = dotmo.load(MODEL_PATH)
    assert type(restored) is type(operator)
    assert restored.settings == operator.settings
    torch.testing.assert_close(restored.state_dict(), operator.state_dict(), atol=0, rtol=0)
    torch.testing.assert_close(restored(image), expected, atol=0, rtol=0)


def test_save_overridden_settings_are_restored():
    operator = dotmo.load("cnn", ["gain=2", "bands.theta2=0.3"])
    dotmo.save(operator, "new/directory/model.safetensors")
    restored = dotmo.load("new/directory/model.safetensors")
    assert restored.settings["gain"] == 2
    assert restored.settings["bands"]["theta2"] == 0.3
    image = torch.rand(1, 1, 32, 40)
    assert torch.equal(restored(image), operator(image))
    assert not torch.equal(restored(image), dotmo.load("cnn")(image))


def test_save_trainable_operator_is_unchanged_and_loads_frozen():
    operator = dotmo.load("cnn").train().requires_grad_()
    rng_state = torch.get_rng_state()
    dotmo.save(operator, MODEL_PATH)
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert operator.training and all(parameter.requires_grad for parameter in operator.parameters())
    restored = dotmo.load(MODEL_PATH)
    assert not restored.training and not any(parameter.requires_grad for parameter in restored.parameters())


def test_save_existing_model_is_replaced():
    MODEL_PATH.touch()  # As `tempfile.NamedTemporaryFile` creates it.
    dotmo.save(dotmo.load("log"), MODEL_PATH)
    dotmo.save(dotmo.load("drago"), MODEL_PATH)
    assert dotmo.load(MODEL_PATH).settings["kind"] == "drago"
    assert list(Path().iterdir()) == [MODEL_PATH]


def test_save_failed_write_keeps_previous_model(monkeypatch):
    def raise_disk_full(path, data):
        path.write_bytes(data[:20])
        raise OSError("No space left on device")

    dotmo.save(dotmo.load("log"), MODEL_PATH)
    monkeypatch.setattr("dotmo.io.atomic._try_write_with_tmpfile", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        dotmo.save(dotmo.load("drago"), MODEL_PATH)
    assert dotmo.load(MODEL_PATH).settings["kind"] == "log"
    assert list(Path().iterdir()) == [MODEL_PATH]


@pytest.mark.parametrize(
    "write_file", [lambda path: save_file({"weight": torch.ones(2)}, path), lambda path: path.write_text("user data")]
)
def test_save_foreign_file_raises_and_keeps_file(write_file):
    write_file(MODEL_PATH)
    expected = MODEL_PATH.read_bytes()
    with pytest.raises(dotmo.InputError, match="not written by dotmo"):
        dotmo.save(dotmo.load("log"), MODEL_PATH)
    assert MODEL_PATH.read_bytes() == expected


@pytest.mark.parametrize("name", ["model", "model.yaml", "model.pt"])
def test_save_other_suffix_raises_input_error(name):
    with pytest.raises(dotmo.InputError, match=r"suffix \.safetensors"):
        dotmo.save(dotmo.load("log"), name)
    assert not Path(name).exists()


@pytest.mark.parametrize(
    ("attribute", "value", "message"),
    [("gain", 7.0, r"gain=7\.0 differs"), ("extra_layer", torch.nn.Linear(1, 1), "weights do not fit")],
)
def test_save_operator_inconsistent_with_settings_raises_input_error(attribute, value, message):
    operator = dotmo.load("cnn")
    setattr(operator, attribute, value)
    with pytest.raises(dotmo.InputError, match=message):
        dotmo.save(operator, MODEL_PATH)
    assert not MODEL_PATH.exists()


def test_save_other_module_raises_input_error():
    with pytest.raises(dotmo.InputError, match="got Linear"):
        dotmo.save(torch.nn.Linear(1, 1), MODEL_PATH)


def test_write_model_tied_weights_round_trip():
    weight = torch.rand(3)
    weights = {"first": weight, "second": weight}
    write_model(MODEL_PATH, ModelFile({}, weights))
    torch.testing.assert_close(read_model(MODEL_PATH).weights, weights, atol=0, rtol=0)
