"""The Python API: `load` and `tone_map`."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import dotmo
from dotmo.api import WEIGHTS_DIRECTORY, select_device
from dotmo.bilateral.op import _backend
from dotmo.config import CONFIG_DIRECTORY, list_group_options, read_group
from dotmo.io.arrays import make_linear_batch
from dotmo.io.models import read_model
from dotmo.operators.base import Operator


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_tone_map_file_array_or_tensor_matches_map_command(dtype, crop, dotmo_cli):
    rgb = (crop / crop.max() * np.iinfo(dtype).max).astype(dtype)
    cv2.imwrite("a.png", rgb[..., ::-1])
    dotmo_cli("map", "a.png", "out")
    expected = cv2.imread("out/a.png", cv2.IMREAD_UNCHANGED)
    assert expected.dtype == np.uint8 and expected.shape == crop.shape[:2]
    for image, bgr in (
        ("a.png", False),
        (rgb, False),
        (torch.from_numpy(rgb), False),
        (rgb[..., ::-1], True),
    ):
        assert np.array_equal(dotmo.tone_map(image, bgr=bgr), expected)


def test_tone_map_input_array_is_not_modified():
    image = np.array([[np.nan, -1], [2, 3]], np.float32)
    dotmo.tone_map(image)
    np.testing.assert_array_equal(image, [[np.nan, -1], [2, 3]])


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("dragon", [], "choose from"),
        ("drago", ["bais=1"], "bias"),
        ("drago", ["bias=high"], "give a number"),
        ("drago", ["bias=${oc.env:HOME}"], "give a number"),
        ("cnn", ["width=3"], "weights do not fit"),
        ("missing.safetensors", [], "no such model"),
    ],
)
def test_load_invalid_name_or_override_raises_input_error(name, overrides, message):
    with pytest.raises(dotmo.InputError, match=message):
        dotmo.load(name, overrides)


def test_tone_map_channels_first_array_raises_input_error():
    with pytest.raises(dotmo.InputError, match=r"\(H, W, 3\)"):
        dotmo.tone_map(np.ones((3, 20, 30)))


@pytest.mark.parametrize("name", ["paper", "svr", "cnn"])
def test_read_model_shipped_settings_match_config_group(name):
    path = WEIGHTS_DIRECTORY / f"{name}.safetensors"
    assert read_model(path).settings == read_group("operator", name) and path.stat().st_size < 2e6


@pytest.mark.parametrize(
    ("code", "forbidden_modules"),
    [
        (
            "import dotmo, numpy; dotmo.tone_map(numpy.ones((9, 9)))",
            {"lightning", "tensorboard", "matplotlib", "kornia"},
        ),
        (
            "import dotmo.cli.main, dotmo.cli.map, dotmo.cli.train, dotmo.cli.evaluate",
            {"torch", "numpy", "hydra"},
        ),
    ],
)
def test_import_dotmo_does_not_load_unused_libraries(code, forbidden_modules):
    modules = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert not forbidden_modules & set(modules.split())


@pytest.mark.parametrize("name", list_group_options("operator"))
def test_load_shipped_yaml_equals_named_operator(name):
    assert dotmo.load(CONFIG_DIRECTORY / "operator" / f"{name}.yaml").fingerprint() == dotmo.load(name).fingerprint()


@pytest.mark.parametrize("name", ["cnn", "svr", "paper"])
def test_load_edited_yaml_copy_uses_shipped_weights(name, crop, save, dotmo_cli):
    Path("custom.yaml").write_text(json.dumps({**read_group("operator", name), "gain": 2}))
    assert dotmo_cli("map", save("a.exr", crop), "out", "--model", "custom.yaml")[0] == 0
    assert np.array_equal(cv2.imread("out/a.png", 0), dotmo.tone_map(crop, dotmo.load(name, ["gain=2"])))


@pytest.fixture
def rgb(crop):
    return (crop.clip(0, 1) ** 0.45 * 255).astype(np.uint8)


@pytest.mark.parametrize("mode", ["P", "PA", "1", "L", "LA", "RGB", "RGBA", "RGBX", "CMYK", "YCbCr", "HSV"])
def test_tone_map_any_pillow_mode_matches_rgb_array(mode, rgb):
    image = Image.fromarray(rgb)
    image = image.quantize().convert(mode) if mode[0] == "P" else image.convert(mode)
    expected = dotmo.tone_map(np.asarray(image.convert("RGB")), "bandpass")
    assert np.abs(dotmo.tone_map(image, "bandpass", bgr=True).astype(int) - expected).max() <= 1


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_tone_map_high_bit_depth_pillow_image_matches_array(dtype, crop):
    gray = (crop[..., 1] / crop.max() * 60000).astype(dtype)
    assert np.array_equal(dotmo.tone_map(Image.fromarray(gray), "bandpass"), dotmo.tone_map(gray, "bandpass"))


def test_tone_map_rgba_array_matches_rgba_file(rgb):
    rgba = np.dstack([rgb, np.random.default_rng(0).choice(np.uint8([0, 100, 255]), rgb.shape[:2])])
    Image.fromarray(rgba).save("a.png")
    expected = dotmo.tone_map("a.png", "bandpass")
    assert not np.array_equal(expected, dotmo.tone_map(rgb, "bandpass"))
    for image, bgr in ((rgba, False), (torch.from_numpy(rgba), False), (rgba[..., [2, 1, 0, 3]], True)):
        assert np.array_equal(dotmo.tone_map(image, "bandpass", bgr=bgr), expected)


@pytest.mark.parametrize("encoding", [None, "linear", "sRGB", "2.2"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int16, np.int32, np.float16, np.float64])
def test_make_linear_batch_tensor_matches_array_and_keeps_device(dtype, encoding, rgb):
    encoded = (rgb / 255 * (np.iinfo(dtype).max if np.issubdtype(dtype, np.integer) else 1)).astype(dtype)
    tensor = torch.from_numpy(encoded)
    torch.testing.assert_close(make_linear_batch(tensor, True, encoding), make_linear_batch(encoded, True, encoding))
    # A meta tensor has no values, so any transfer to the CPU would raise.
    assert make_linear_batch(tensor.to("meta"), True, encoding).is_meta


@pytest.fixture
def recorded_devices(monkeypatch):
    """Record the devices of each forward pass, with the meta device as a mock GPU."""
    devices = []

    def forward(operator, image):
        devices.append({image.device.type, *(weight.device.type for weight in operator.parameters())})
        return torch.zeros(1, 1, 9, 9)

    monkeypatch.setattr("dotmo.api.select_device", lambda name: torch.device(name or "meta"))
    monkeypatch.setattr(Operator, "forward", forward)
    return devices


def test_tone_map_loaded_operator_uses_default_device_without_moving(recorded_devices):
    operator = dotmo.load("svr")
    for name_or_operator in ("svr", operator):
        dotmo.tone_map(np.ones((9, 9)), name_or_operator)
    dotmo.tone_map(np.ones((9, 9)), operator, device="cpu")
    assert recorded_devices == [{"meta"}, {"meta"}, {"cpu"}] and all(weight.is_cpu for weight in operator.parameters())


@pytest.mark.cuda
def test_tone_map_cuda_tensor_matches_array(crop):
    operator = dotmo.load()
    expected = dotmo.tone_map(crop).astype(int)
    assert np.array_equal(dotmo.tone_map(crop, operator), expected)
    assert np.abs(dotmo.tone_map(torch.from_numpy(crop).cuda(), operator) - expected).max() <= 1


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "meta", "", ["cpu"]])
def test_select_device_unavailable_device_raises_input_error(name):
    with pytest.raises(dotmo.InputError, match="device"):
        select_device(name)


@pytest.mark.parametrize(("installed", "backend"), [(True, "triton_kernel"), (False, "reference")])
def test_bilateral_backend_cuda_without_triton_uses_reference(installed, backend, monkeypatch):
    monkeypatch.setattr("dotmo.cuda.KERNEL_DEVICE", "cuda" if installed else None)
    monkeypatch.setattr("importlib.import_module", lambda name: name)
    cuda_tensor = SimpleNamespace(device=torch.device("cuda"), dtype=torch.float32, is_cpu=False)
    assert _backend(cuda_tensor) == f"dotmo.bilateral.{backend}"


@pytest.mark.parametrize("name", list_group_options("operator"))
def test_operator_to_any_dtype_matches_float32_output(name, crop):
    operator = dotmo.load(name)
    for dtype in (torch.half, torch.bfloat16, torch.double, torch.float):
        batch = torch.from_numpy(crop[:48, :64]).permute(2, 0, 1)[None].to(dtype)
        expected = dotmo.load(name)(batch.float())
        torch.testing.assert_close(torch.nn.Sequential(operator).to(dtype)(batch), expected.to(dtype))


@pytest.mark.parametrize("level", [-1.0, 0, np.nan, np.inf, torch.tensor([1, -1.0]), torch.ones(3)])
def test_operator_invalid_level_raises_input_error(level):
    operator = dotmo.load("svr")
    for call in (operator, operator.modulation_maps):
        with pytest.raises(dotmo.InputError, match="level"):
            call(torch.rand(2, 1, 32, 32), level)


@pytest.mark.parametrize("text", ["", "bias: 0.8", "kind:\nbias: 0.8"])
def test_load_yaml_without_kind_names_missing_key(text):
    Path("operator.yaml").write_text(text)
    with pytest.raises(dotmo.InputError, match=r"^operator\.yaml: the required key `kind` is missing.*drago"):
        dotmo.load("operator.yaml")
