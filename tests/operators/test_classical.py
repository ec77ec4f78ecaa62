import shutil
import subprocess

import cv2
import numpy as np
import pytest
import torch
from kornia.enhance import equalize_clahe

import dotmo
from dotmo.luminance import REC709
from dotmo.operators.mantiuk import contrast_pyramid, gather_pyramid

PUBLISHED = ["white_quantile=1", "gamma=2.2"]


@pytest.mark.skipif(not shutil.which("pfstmo_drago03"), reason="needs pfstmo")
@pytest.mark.parametrize(
    ("name", "overrides", "command", "mean_gap"),
    [
        ("drago", ["bias=0.85"], "pfstmo_drago03", 1),
        ("reinhard", ["key=0.18"], "pfstmo_reinhard02", 1),
        # The local operators differ from pfstmo's in their blur kernels and pyramids.
        ("reinhard_local", ["key=0.18", "sharpening=8"], "pfstmo_reinhard02 --scales --phi 8", 5),
        ("mantiuk", ["factor=0.5"], "pfstmo_mantiuk06 -f 0.5", 5),
        ("mantiuk", ["factor=0.1"], "pfstmo_mantiuk06 -f 0.1", 8),
        # Its contrast is a natural logarithm.
        ("durand", ["spatial_sigma=8", "range_sigma=0.4", "contrast=148"], "pfstmo_durand02 -s 8 -r 0.4 -c 5", 5),
    ],
)
def test_agrees_with_pfstmo(name, overrides, command, mean_gap, street):
    luma = np.ascontiguousarray(street @ np.float32(REC709))
    cv2.imwrite("in.pfm", np.dstack([luma] * 3))
    subprocess.run(f"pfsinpfm in.pfm | {command} | pfsoutpfm out.pfm", shell=True, check=True, capture_output=True)
    theirs = 255 * cv2.imread("out.pfm", cv2.IMREAD_UNCHANGED)[..., 1].clip(0, 1) ** (1 / 2.2)
    ours = dotmo.tone_map(luma, dotmo.load(name, PUBLISHED + overrides))
    assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.97
    assert abs(ours - theirs).mean() < mean_gap


def test_clahe_agrees_with_kornia(street):
    image = street[:288]
    exposed = dotmo.load("exposure", PUBLISHED)(torch.from_numpy(image).permute(2, 0, 1)[None])
    expected = 255 * equalize_clahe(exposed, 3.0, (8, 8))[0, 0].numpy()
    ours = dotmo.tone_map(image, dotmo.load("clahe", [*PUBLISHED, "clip_limit=3", "tiles=8"]))
    assert abs(ours - expected).mean() < 0.7


def test_bandpass_is_its_formula(street):
    luma = street @ np.float32(REC709)
    log = cv2.GaussianBlur(np.log(luma / np.exp(np.log(luma).mean()) + 0.1), (0, 0), 1)
    expected = 255 * (0.5 + 0.5 * np.tanh(1.5 * (log - cv2.GaussianBlur(log, (0, 0), 8))))
    assert abs(dotmo.tone_map(street, "bandpass") - expected)[32:-32, 32:-32].max() < 1


def test_log_and_chiu_on_paper():
    image = torch.tensor([[[[0.5, 2.0]]]])  # Its level is 1.
    log = dotmo.load("log", ["floor=0.5", "white_quantile=1", "gamma=1"])(image)
    assert log.flatten().tolist() == pytest.approx([np.log(2) / np.log(5), 1])
    chiu = dotmo.load("chiu", ["k=4", "sigma=50", "white_quantile=1", "gamma=1"])(image)
    assert chiu.flatten().tolist() == pytest.approx([0.5 / 5, 2 / 5], rel=1e-3)


def test_mantiuk_solves_a_symmetric_system():
    a, b = torch.randn(2, 1, 1, 13, 22, dtype=torch.float64)
    assert (a * gather_pyramid(contrast_pyramid(b))).sum() == pytest.approx(
        (b * gather_pyramid(contrast_pyramid(a))).sum()
    )


def test_mantiuk_refuses_an_unconverged_result(crop):
    with pytest.raises(dotmo.InputError, match="did not converge"):
        dotmo.tone_map(crop, dotmo.load("mantiuk", ["iterations=2"]))


@pytest.mark.parametrize("quantile", [0.5, 0.98, 1])
def test_exposure_puts_white_at_numpys_quantile(quantile, crop):
    luma = crop @ np.float32(REC709)
    expected = (luma / np.quantile(luma, quantile, method="higher")).clip(0, 1) ** (1 / 2.2)
    output = dotmo.load("exposure", [f"white_quantile={quantile}"])(torch.from_numpy(luma)[None, None])
    np.testing.assert_allclose(output[0, 0], expected, atol=2e-4)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["exposure", "bandpass"])
def test_a_trace_holds_for_other_pictures(name):
    operator, first, second = dotmo.load(name), torch.rand(1, 1, 30, 40), torch.rand(1, 1, 30, 40) ** 3
    torch.testing.assert_close(torch.jit.trace(operator, first)(second), operator(second))
