"""Decoding of common image formats to linear light."""

import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import OpenImageIO as oiio
import pytest
from PIL import Image, ImageCms, PngImagePlugin

import dotmo
from dotmo import InputError
from dotmo.io import raster
from dotmo.io.color import parse_encoding, parse_icc_encoding
from dotmo.io.read import read_image

HALF_SCALE_UINT16 = np.full((4, 6), 32768, np.uint16)
DECODED_SRGB_HALF = 0.21404


@pytest.mark.parametrize(("suffix", "tolerance"), [("exr", 0), ("tif", 0), ("pfm", 0), ("hdr", 0.02)])
def test_read_image_float_format_returns_stored_values(suffix, tolerance, crop, save, monkeypatch):
    monkeypatch.setattr(raster, "CHUNK_PIXELS", 100)
    if suffix == "exr":
        save("a.exr", crop)
    else:
        cv2.imwrite(f"a.{suffix}", crop[..., ::-1], [cv2.IMWRITE_TIFF_COMPRESSION, 1] * (suffix == "tif"))
    assert (abs(read_image(Path(f"a.{suffix}")).pixels - crop) <= tolerance * crop.max(2, keepdims=True)).all()


def test_read_image_logluv_keeps_dynamic_range():
    rgb = np.full((8, 8, 3), (300, 200, 100), np.float32)
    cv2.imwrite("a.tif", rgb[..., ::-1], [cv2.IMWRITE_TIFF_COMPRESSION, cv2.IMWRITE_TIFF_COMPRESSION_SGILOG])
    np.testing.assert_allclose(read_image(Path("a.tif")).pixels, rgb, rtol=0.03)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "pgm", "bmp"])
def test_read_image_8_bit_file_decodes_as_srgb(suffix):
    cv2.imwrite(f"a.{suffix}", np.full((8, 8), 128, np.uint8))
    np.testing.assert_allclose(read_image(Path(f"a.{suffix}")).pixels, 0.21586, atol=1e-4)


@pytest.mark.parametrize("mode", ["P", "CMYK", "LA"])
def test_read_image_palette_cmyk_or_gray_alpha_decodes_color(mode):
    path = Path("a.jpg" if mode == "CMYK" else "a.png")
    Image.new("RGB", (8, 8), (153, 153, 153)).convert(mode).save(path)
    np.testing.assert_allclose(read_image(path).pixels, 0.3185, atol=0.01)


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_read_image_untagged_16_bit_file_decodes_as_linear(suffix):
    cv2.imwrite(f"a.{suffix}", HALF_SCALE_UINT16)
    image = read_image(Path(f"a.{suffix}"))
    assert image.pixels.mean() == pytest.approx(0.5, abs=1e-4) and "linear" in image.assumption
    assert read_image(Path(f"a.{suffix}"), parse_encoding("2")).pixels.mean() == pytest.approx(0.25, abs=1e-4)


@pytest.mark.parametrize(
    ("chunk", "content", "expected"),
    [
        (b"sRGB", b"\0", DECODED_SRGB_HALF),
        (b"gAMA", struct.pack(">I", 50000), 0.25),
        (b"gAMA", struct.pack(">I", 100000), 0.5),
    ],
)
def test_read_image_png_color_chunk_selects_encoding(chunk, content, expected):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(chunk, content)
    Image.fromarray(HALF_SCALE_UINT16).save("a.png", pnginfo=chunks)
    assert read_image(Path("a.png")).pixels.mean() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_read_image_icc_profile_selects_encoding(suffix, save):
    profile = np.frombuffer(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), np.uint8)
    path = save(
        f"a.{suffix}", np.dstack([HALF_SCALE_UINT16] * 3), None, {"ICCProfile": (f"uint8[{len(profile)}]", profile)}
    )
    assert read_image(path).pixels.mean() == pytest.approx(DECODED_SRGB_HALF, abs=1e-3)


@pytest.mark.parametrize(("curve", "expected"), [([], 0.5), ([512], 0.25), ([0, 6554, 65535], 0.1)])
def test_parse_icc_encoding_curv_tag_decodes_identity_gamma_and_table(curve, expected):
    tag = b"curv" + struct.pack(f">II{len(curve)}H", 0, len(curve), *curve)
    profile = bytes(128) + struct.pack(">I4sII", 1, b"kTRC", 144, len(tag)) + tag
    assert parse_icc_encoding(profile).decode(np.array(0.5)) == pytest.approx(expected, abs=1e-4)


def test_tone_map_12_bit_data_matches_16_bit_data(crop):
    counts = (crop / crop.max() * 4095).astype(np.uint16)
    cv2.imwrite("12.png", counts)
    cv2.imwrite("16.png", counts * 16)
    assert abs(dotmo.tone_map("12.png").astype(int) - dotmo.tone_map("16.png")).max() <= 1


def test_read_image_png_alpha_multiplies_linear_values():
    cv2.imwrite("a.png", np.full((2, 2, 4), (128, 128, 128, 51), np.uint8))
    np.testing.assert_allclose(read_image(Path("a.png")).pixels, 0.21586 * 0.2, atol=1e-4)


def test_read_image_multilayer_exr_selects_beauty_layer(save):
    names = (
        "Depth.Z",
        "Albedo.R",
        "Albedo.G",
        "Albedo.B",
        "View.Combined.B",
        "View.Combined.G",
        "View.Combined.R",
    )
    path = save("a.exr", np.ones((3, 3, 1), np.float32) * np.arange(7, dtype=np.float32), names)
    assert read_image(path).pixels[0, 0].tolist() == [6, 5, 4]


@pytest.mark.parametrize("names", [("Z",), ("N.X", "N.Y", "N.Z"), ("depth.R", "depth.G", "depth.B")])
def test_read_image_only_data_layers_raises_input_error(names, save):
    with pytest.raises(InputError, match="no color"):
        read_image(save("a.exr", np.ones((3, 3, len(names)), np.float32), names))


@pytest.mark.parametrize("suffix", ["jpg", "png", "exr", "hdr", "tif", "pfm", "ppm"])
@pytest.mark.parametrize("fraction", [0, 0.01, 0.6])
def test_read_image_truncated_file_raises_one_line_error(suffix, fraction, crop, save):
    path = save(f"a.{suffix}", crop if suffix in ("exr", "hdr", "pfm") else (crop * 99).astype(np.uint8))
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(InputError, match=rf"^a\.{suffix}: [^\n]*again$"):
        read_image(path)


def test_read_image_oversized_header_raises_before_decoding():
    cv2.imwrite("a.png", np.zeros((1, 1), np.uint8))
    data = Path("a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 25_000, 25_000) + data[24:29]
    Path("a.png").write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(InputError, match="limit of 600 megapixels"):
        read_image(Path("a.png"))


@pytest.mark.parametrize(
    ("name", "overrides"),
    [("XYZ", []), ("Rec709_YC", ["channel_weights=[0.2126,0.7152,0.0722]"])],  # Only its luminance has full resolution.
)
def test_tone_map_xyz_or_luminance_chroma_exr_matches_rgb(name, overrides, shared):
    operator = dotmo.load(None, overrides)
    expected = dotmo.tone_map(shared / "data/formats/Rec709.exr", operator)
    output = dotmo.tone_map(shared / f"data/formats/{name}.exr", operator)
    assert abs(output - expected.astype(int)).mean() < 0.5


def test_read_image_openexr_and_logluv_samples_have_expected_pixels(shared):
    pixels = {path.name: read_image(path).pixels for path in (shared / "data/formats").glob("*.[etp][xif][rfm]")}
    assert np.array_equal(pixels["t01.exr"], pixels["t07.exr"]) and np.array_equal(pixels["t01.exr"], pixels["t09.exr"])
    assert pixels["Garden.exr"].shape == (493, 874, 1) and pixels["Flowers.exr"].shape == (734, 784, 3)
    assert pixels["off_luv32.tif"].max() > 20
    first_part = oiio.ImageBuf(str(shared / "data/formats/multipart.0001.exr")).get_pixels(oiio.FLOAT)
    assert np.array_equal(pixels["multipart.0001.exr"], first_part[..., :3])
