"""No pretrained weights are needed: those of the descriptors are random, and LightGlue's are constructed."""

import re
from pathlib import Path
from types import SimpleNamespace
from urllib.error import URLError

import numpy as np
import pytest
import torch

import dotmo
from dotmo.evaluation.cache import extract_cached_features
from dotmo.features import learned, networks
from dotmo.features.extractor import load_extractor
from dotmo.features.keypoints import Features, Keypoint

NETWORKS = {"hardnet": ["HardNet"], "tfeat": ["TFeat"], "disk": ["DISK"], "disk_lightglue": ["DISK", "LightGlue"]}
META = torch.device("meta")


def make_nearest_neighbor_weights(lightglue):
    """Every layer adds nothing to the descriptors, so the assignment is a sharp softmax of their dot products.

    The names are those of the published checkpoints.
    """
    weights = {name: torch.zeros_like(value) for name, value in lightglue.named_parameters()}
    for name, value in weights.items():
        if name.endswith(("input_proj.weight", "final_proj.weight")):
            value += 8 * torch.eye(*value.shape)
        elif name.endswith("matchability.bias"):
            value += 10
    return {re.sub(r"^transformers\.(\d+)\.(\w+)", r"\2.\1", name): value for name, value in weights.items()}


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    torch.manual_seed(0)
    paths = {}
    for name in ("HardNet", "TFeat", "DISK", "LightGlue"):
        network = networks.build_network(name, False)
        paths[name] = str(tmp_path_factory.mktemp(name) / "weights.pt")
        checkpoint = (
            make_nearest_neighbor_weights(network) if name == "LightGlue" else {"state_dict": network.state_dict()}
        )
        torch.save(checkpoint, paths[name])
    return paths


@pytest.fixture(scope="module")
def gray_image(street):
    return dotmo.tone_map(street[100:200, 100:220], "bandpass")


@pytest.fixture(autouse=True)
def clear_network_cache():
    yield
    networks.load_network.cache_clear()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("name", NETWORKS)
def test_match_with_permuted_features_recovers_permutation(name, device, weights, gray_image):
    extractor = load_extractor(name, weights, device)
    order = np.random.default_rng(0).permutation(40)
    features = extractor.extract(gray_image, max_keypoints=40)
    pairs = extractor.match(features, features[order]).accepted_pairs
    assert features.descriptors.shape == (40, 128)
    assert len(pairs) > 30 and (pairs[:, 0] == order[pairs[:, 1]]).all()
    for network in NETWORKS[name]:
        module = networks.load_network(network, weights[network], extractor.device)
        assert next(module.parameters()).device.type == device


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["hardnet", "tfeat"])
def test_extract_on_cuda_matches_cpu_descriptors(name, weights, gray_image):
    on_cpu, on_cuda = (load_extractor(name, weights, device).extract(gray_image) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(on_cuda.descriptors, on_cpu.descriptors, atol=0.01)


def test_match_lightglue_with_partial_overlap_matches_only_shared_keypoints(weights):
    rng = np.random.default_rng(0)
    descriptors = np.linalg.qr(rng.normal(size=(128, 128)))[0][:70].astype(np.float32)
    features = Features(rng.uniform(0, 100, (70, 2)), np.ones(70), np.ones(70), descriptors, np.array([100, 100]))
    pairs = load_extractor("disk_lightglue", weights).match(features[:50], features[20:]).accepted_pairs
    assert sorted(pairs.tolist()) == [[index + 20, index] for index in range(30)]


class DeviceTensorStub:
    """Stub of a tensor on another device. It supports only `cpu()`."""

    def __init__(self, values):
        self.cpu = lambda: values


class NetworkStub(torch.nn.Module):
    """Records its own and its inputs' devices. Real networks cannot run on `meta`: their shapes depend on values."""

    def __init__(self, name, calls):
        super().__init__()
        self.name = name
        self.calls = calls
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def forward(self, inputs, *_, **__):
        if self.name == "LightGlue":
            tensors = [tensor for view in inputs.values() for tensor in view.values()]
        else:
            tensors = [inputs]
        self.calls.append((self.name, {tensor.device for tensor in (self.weight, *tensors)}))
        if self.name == "LightGlue":
            return {"matches": [DeviceTensorStub(torch.tensor([[0, 1]]))], "scores": [DeviceTensorStub(torch.ones(1))]}
        if self.name == "DISK":
            shapes = {"keypoints": (9, 2), "detection_scores": (9,), "descriptors": (9, 128)}
            outputs = {name: DeviceTensorStub(30 + 40 * torch.rand(shape)) for name, shape in shapes.items()}
            return [SimpleNamespace(**outputs)]
        return DeviceTensorStub(torch.rand(len(inputs), 128))


@pytest.mark.parametrize("command", ["match", "evaluate"])
@pytest.mark.parametrize("name", NETWORKS)
def test_command_with_selected_device_moves_networks_and_inputs(
    command, name, crop, gray_image, save, dotmo_cli, monkeypatch
):
    calls = []
    monkeypatch.setattr(networks, "build_network", lambda network, pretrained: NetworkStub(network, calls))
    for frame in "ab":
        save(f"root/scene/{frame}.pfm", crop)
    if command == "match":
        monkeypatch.setattr("dotmo.api.select_device", lambda _: META)
        monkeypatch.setattr("dotmo.api.tone_map", lambda *_, **__: gray_image)
        arguments = f"match root/scene/a.pfm root/scene/b.pfm --features {name} --operator log"
    else:
        monkeypatch.setattr("dotmo.cli.evaluation_job.select_device", lambda _: META)
        monkeypatch.setattr("dotmo.cli.evaluation_job.write_report", lambda *_: None)
        arguments = f"evaluate data.root=root protocol=pixels operators=untouched features={name}"
    assert dotmo_cli(*arguments.split())[0] == 0
    assert {network for network, _ in calls} == set(NETWORKS[name])
    assert all(devices == {META} for _, devices in calls)


def test_load_network_with_invalid_weights_or_offline_raises_input_error(gray_image, monkeypatch):
    torch.save({"something": torch.ones(1)}, "other.pt")
    with pytest.raises(dotmo.InputError, match="not TFeat weights"):
        load_extractor("tfeat", {"TFeat": "other.pt"}).extract(gray_image)

    def raise_url_error(*_, **__):
        raise URLError("no network")

    monkeypatch.setattr("kornia.feature.hardnet.load_state_dict_from_url", raise_url_error)
    with pytest.raises(dotmo.InputError, match="--weights HardNet=FILE"):
        load_extractor("hardnet").extract(gray_image)


def test_load_extractor_with_unknown_network_raises_input_error():
    with pytest.raises(dotmo.InputError, match=r"'aliked'.*one of ALIKED"):
        load_extractor("aliked", {"aliked": "file.pth"})


def test_match_lightglue_with_cached_features_receives_image_sizes(weights, gray_image):
    extractor = load_extractor("disk_lightglue", weights)
    sizes = []
    networks.load_network("LightGlue", weights["LightGlue"], extractor.device).register_forward_pre_hook(
        lambda _, inputs: sizes.extend(view["image_size"].tolist() for view in inputs[0].values())
    )
    features = extract_cached_features([extractor], gray_image, None, 9, Path("cache"))[0]
    cached = extract_cached_features([extractor], gray_image, None, 9, Path("cache"))[0]
    extractor.match(cached[:3], extractor.extract(gray_image[:64, :80], max_keypoints=len(features)))
    assert sizes == [[[120, 100]], [[80, 64]]]


def test_is_stock_with_disk_selects_kornia_default_detections(weights, gray_image):
    extractor = load_extractor("disk", weights)
    network = networks.load_network("DISK", weights["DISK"], extractor.device)
    cropped_image = gray_image[:96, :112]
    scores = extractor.extract(cropped_image, max_keypoints=10**4).responses
    # Random weights give scores of one sign: shift their median to the threshold.
    network.unet.register_forward_hook(lambda _, __, output: output - float(np.median(scores)))
    features = extractor.extract(cropped_image, max_keypoints=10**4)
    expected = network((torch.from_numpy(cropped_image) / 255).expand(1, 3, -1, -1))[0].keypoints
    assert sorted(features[extractor.is_stock(features)].points.tolist()) == sorted(expected.tolist())
    assert 0 < len(expected) < len(features)


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (learned.extract_aliked, "ALIKED"),
        (learned.detect_keynet, "KeyNet"),
        (learned.estimate_affnet_shapes, "AffNet"),
        (learned.assign_orinet_orientations, "OriNet"),
    ],
)
def test_learned_detector_with_selected_device_moves_network_and_inputs(step, name, gray_image, monkeypatch):
    class ForwardCalled(Exception):
        pass

    def raise_with_devices(network, inputs):
        raise ForwardCalled({tensor.device for tensor in (*network.parameters(), *inputs)})

    network = networks.build_network(name, False)
    network.register_forward_pre_hook(raise_with_devices)
    monkeypatch.setattr(networks, "build_network", lambda *_, **__: network)
    argument = 9 if name in ("ALIKED", "KeyNet") else [Keypoint((50, 50), 4, 1)]
    with pytest.raises(ForwardCalled) as exception_info:
        step(gray_image, argument, networks.LazyNetwork(name, None, META))
    assert exception_info.value.args == ({META},)
