"""Tests with the authors' pretrained weights. They are skipped if the weights are absent."""

import json

import kornia.feature as KF
import numpy as np
import pytest
import torch

from dotmo.features.extractor import load_extractor
from dotmo.features.networks import load_network

WEIGHT_FILES = {
    "ALIKED": "aliked-n16.pth",
    "KeyNet": "keynet_pytorch.pth",
    "AffNet": "AffNet.pth",
    "OriNet": "OriNet.pth",
    "TFeat": "tfeat-liberty.params",
}


@pytest.fixture(scope="module")
def weights(shared):
    paths = {name: shared / "weights" / file for name, file in WEIGHT_FILES.items()}
    if not all(path.is_file() for path in paths.values()):
        pytest.skip("the pretrained weights are not beside this checkout")
    return {name: str(path) for name, path in paths.items()}


@pytest.fixture(scope="module")
def get_network(weights):
    return lambda name: load_network(name, weights[name], torch.device("cpu"))


@pytest.mark.parametrize(
    ("name", "degrees"), [("aliked", 15), ("tfeat", 35), ("keynet+tfeat", 35), ("keynet_affnet+tfeat", 35)]
)
@pytest.mark.slow
def test_pretrained_extractor_with_rotated_image_finds_correct_matches(name, degrees, weights, match_warped_pair):
    is_correct = match_warped_pair(name, degrees, 1.05, weights)
    assert is_correct.sum() >= 120 and is_correct.mean() > 0.8


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_extract_with_keynet_affnet_tfeat_matches_kornia_pipeline(device, weights, get_network, load_day_image):
    image = load_day_image()[60:220, 100:300]
    orienter = KF.LAFOrienter(angle_detector=get_network("OriNet"))
    detector = KF.MultiResolutionDetector(
        get_network("KeyNet"), 60, ori_module=orienter, aff_module=get_network("AffNet")
    )
    pipeline = KF.LocalFeature(detector, KF.LAFDescriptor(get_network("TFeat")))
    frames, _, descriptors = (output[0].numpy() for output in pipeline(torch.from_numpy(image)[None, None] / 255))
    features = load_extractor("keynet_affnet+tfeat", weights, device).extract(image, max_keypoints=60)
    distances = np.linalg.norm(features.descriptors[:, None] - descriptors, axis=2)
    assert (np.abs(features.points - frames[distances.argmin(1), :, 2]).max(1) < 0.01).mean() > 0.9
    assert np.median(distances.min(1)) < 0.2 * np.median(distances)


@pytest.mark.parametrize("is_rgb", [False, True])
def test_is_stock_with_aliked_selects_kornia_default_detections(is_rgb, weights, get_network, load_day_image):
    gray = load_day_image()[60:190, 100:260]
    image = np.dstack([gray, gray // 2, 255 - gray]) if is_rgb else gray
    expected = get_network("ALIKED")(torch.from_numpy(np.atleast_3d(image)).permute(2, 0, 1)[None] / 255)[0]
    extractor = load_extractor("aliked", weights)
    features = extractor.extract(image)
    stock = features[extractor.is_stock(features)].points
    assert torch.cdist(torch.tensor(stock), expected.keypoints.double()).amin(1).max() < 0.01
    assert 0.9 * len(expected.keypoints) < len(stock) < len(features)


@pytest.mark.parametrize("name", ["aliked", "keynet_affnet+tfeat"])
@pytest.mark.parametrize("size", [1, 33, 70])
def test_pretrained_extractor_with_small_and_blank_images_returns_few_matches(name, size, weights, load_day_image):
    extractor = load_extractor(name, weights)
    full_image = load_day_image()
    blank, small = (extractor.extract(image[:size, :size].copy()) for image in (0 * full_image, full_image))
    assert len(extractor.match(blank, small).accepted_pairs) < 8  # Fewer than RANSAC needs


def test_match_command_with_local_weights_finds_inliers(weights, street, save, dotmo_cli):
    paths = save("a.pfm", street[60:200, 100:260]), save("b.pfm", street[70:210, 115:275])
    arguments = "--features", "aliked", "--weights", f"ALIKED={weights['ALIKED']}", "--operator", "exposure", "--json"
    counts = json.loads(dotmo_cli("match", *paths, *arguments)[1])
    assert counts["inliers"] > 0.9 * counts["matches"] > 30
