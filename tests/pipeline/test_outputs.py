import subprocess
import sys

import cv2
import numpy as np
import OpenImageIO as oiio
import pytest
import torch
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base
from PIL.TiffImagePlugin import IFDRational

import dotmo
from dotmo.io.read import linearize
from dotmo.luminance import REC709
from dotmo.pipeline.recolor import restore_color


@pytest.fixture
def jpeg_with_exif(crop):
    exif = Image.Exif()
    exif.update({Base.Make: "Testcam", Base.Model: "One", Base.Orientation: 6})
    exif.get_ifd(IFD.Exif).update({Base.FocalLength: IFDRational(24), Base.FocalLengthIn35mmFilm: 50})
    exif.get_ifd(IFD.GPSInfo).update(
        {GPS.GPSAltitudeRef: 1, GPS.GPSAltitude: 12.25, GPS.GPSLatitudeRef: "S", GPS.GPSLatitude: (48.0, 51.0, 30.5)}
    )
    Image.fromarray((crop.clip(0, 1) * 255).astype(np.uint8)).save("a.jpg", exif=exif)
    return "a.jpg"


@pytest.mark.parametrize("file_format", ["png", "jpg", "tif"])
def test_map_camera_metadata_is_copied_to_output(file_format, jpeg_with_exif, dotmo_cli):
    dotmo_cli("map", jpeg_with_exif, "out", "--format", file_format)
    with Image.open(f"out/a.{file_format}") as output:
        exif = output.getexif()
        assert (exif[Base.Make], exif[Base.Model], exif[Base.Orientation]) == ("Testcam", "One", 6)
        assert exif.get_ifd(IFD.Exif)[Base.FocalLength] == 24
        assert exif.get_ifd(IFD.Exif)[Base.FocalLengthIn35mmFilm] == 50
        assert exif.get_ifd(IFD.GPSInfo)[GPS.GPSLatitude] == pytest.approx((48, 51, 30.5))
        gps = exif.get_ifd(IFD.GPSInfo)
        assert (gps[GPS.GPSLatitudeRef], gps[GPS.GPSAltitudeRef], gps[GPS.GPSAltitude]) == ("S", b"\1", 12.25)
    assert oiio.ImageBuf(f"out/a.{file_format}").spec().width == 128


def test_map_latin_1_exif_succeeds(dotmo_cli):
    exif = Image.Exif()
    exif.update({Base.Make: "Testcam", Base.Copyright: b"\xa9 someone"})
    Image.new("L", (8, 8), 99).save("a.jpg", exif=exif)
    assert dotmo_cli("map", ".", "out")[0] == 0
    with Image.open("out/a.png") as output:
        assert output.getexif()[Base.Make] == "Testcam"


def test_map_output_gives_colmap_the_same_focal_length(jpeg_with_exif, dotmo_cli):
    outputs = [f"out/a.{file_format}" for file_format in ("png", "jpg", "tif")]
    for output in outputs:
        dotmo_cli("map", jpeg_with_exif, "out", "--format", output[-3:])
    code = "import pycolmap, sys\nfor camera in map(pycolmap.infer_camera_from_image, sys.argv[1:]):\n"
    code += "  print(camera.has_prior_focal_length, camera.focal_length)"
    stdout = subprocess.check_output([sys.executable, "-c", code, jpeg_with_exif, *outputs], text=True)
    source_prior, *output_priors = stdout.splitlines()
    assert source_prior.startswith("True") and output_priors == [source_prior] * 3


def test_restore_color_keeps_hue_and_mapped_luminance():
    rgb = np.array([[[4, 2, 1], [0.1, 0.1, 5], [0, 0, 0], [np.nan, np.inf, -1]]], np.float32)
    gray = np.array([[100, 200, 128, 50]], np.uint8)
    linear = linearize(restore_color(gray, rgb))
    np.testing.assert_allclose(linear @ REC709, linearize(gray), rtol=0.02)
    np.testing.assert_allclose(linear[0, 0] / linear[0, 0, 2], [4, 2, 1], rtol=0.03)
    assert linear[0, 1, 0] == linear[0, 1, 1] < linear[0, 1, 2] == 1


def test_map_save_maps_writes_modulation_maps(crop, save, dotmo_cli):
    dotmo_cli("map", save("a.exr", crop), "out", "--save-maps", "--color", "--operator", "cnn")
    assert cv2.imread("out/a.png", cv2.IMREAD_UNCHANGED).shape == crop.shape
    expected = dotmo.load("cnn").modulation_maps(torch.from_numpy(crop).permute(2, 0, 1)[None])
    saved = oiio.ImageBuf("out/a.maps.exr")
    assert set(saved.spec().channelnames) == set(expected)
    for name, plane in zip(saved.spec().channelnames, saved.get_pixels(oiio.FLOAT).transpose(2, 0, 1)):
        np.testing.assert_allclose(plane, expected[name][0, 0], rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["pyramid", "svr"])
def test_map_save_maps_runs_network_once_and_keeps_output(name, crop, save, dotmo_cli, monkeypatch):
    source = save("a.exr", crop)
    operator_class = type(dotmo.load(name))
    calls = []
    dotmo_cli("map", source, "reference", "--operator", name)
    method_name = "_map" if name == "pyramid" else "_decompose"
    original = getattr(operator_class, method_name)
    monkeypatch.setattr(
        operator_class, method_name, lambda *args, **kwargs: calls.append(1) or original(*args, **kwargs)
    )
    dotmo_cli("map", source, "out", "--operator", name, "--save-maps")
    assert len(calls) == 1 and np.array_equal(cv2.imread("out/a.png"), cv2.imread("reference/a.png"))


@pytest.mark.parametrize("box", [(0, 40, 0, 56), (4, 36, 0, 50)])
@pytest.mark.slow
def test_default_operator_on_meta_device_needs_no_host_synchronization(box):
    operator = dotmo.load().to("meta")
    frames = torch.empty(2, 1, 40, 56, device="meta")
    assert all(output.shape == frames.shape for output in operator.map_pictures(frames, None, [box] * 2, True).values())
    stream = dotmo.Stream(operator)
    assert stream(frames).is_meta and stream(frames).is_meta
