"""Less common formats, multi-page files, color space tags, and values that are not radiance."""

import struct
import sys
import zlib
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageCms

import dotmo
from dotmo import InputError
from dotmo.io.color import parse_encoding
from dotmo.io.read import read_image

RAMP = (np.add.outer(np.arange(48), np.arange(64))[..., None] + (90, 60, 30)).astype(np.uint8)
NOISE = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
PQ_100_NITS = 0.50808  # PQ encoding of 100 nits, where 1.0 is 10,000 nits.


def decode_srgb_bytes(encoded):
    values = encoded / 255
    return np.where(values < 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def write_test_image(name, pixels):
    if name.endswith(".jxl"):
        # OpenImageIO does not recognize JPEG XL files under 128 bytes.
        Path(name).write_bytes(imagecodecs.jpegxl_encode(pixels, lossless=True, effort=1))
    elif name.endswith(".heic"):
        pillow_heif.from_pillow(Image.fromarray(pixels)).save(name, quality=-1, chroma=444)
    else:
        Image.fromarray(pixels).save(name, quality=100, subsampling="4:4:4", lossless=True)
    return Path(name)


@pytest.mark.parametrize("suffix", ["heic", "avif", "jxl", "jp2", "j2k", "webp"])
def test_read_image_modern_format_decodes_as_srgb(suffix, dotmo_cli):
    Path("in").mkdir()
    np.testing.assert_allclose(
        read_image(write_test_image(f"in/a.{suffix}", RAMP)).pixels, decode_srgb_bytes(RAMP), atol=0.015
    )
    assert dotmo_cli("map", "in", "out", "--operator", "log")[0] == 0
    assert cv2.imread("out/a.png").shape[:2] == (48, 64)


@pytest.mark.parametrize("suffix", ["heic", "avif", "jxl", "jp2", "webp", "dpx"])
@pytest.mark.parametrize("fraction", [0, 0.01, 0.6])
def test_read_image_truncated_modern_format_raises_input_error(suffix, fraction, save):
    path = save("a.dpx", NOISE) if suffix == "dpx" else write_test_image(f"a.{suffix}", NOISE)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(InputError, match=rf"^a\.{suffix}: [^\n]*again$"):
        read_image(path)


def test_read_image_wrong_suffix_detects_format_from_content():
    for misnamed_path in (
        write_test_image("a.heic", RAMP).rename("b.jpg"),
        write_test_image("a.jpg", RAMP).rename("b.heic"),
    ):
        np.testing.assert_allclose(read_image(misnamed_path).pixels, decode_srgb_bytes(RAMP), atol=0.02)


def test_read_image_heic_without_decoder_names_extra(monkeypatch):
    path = write_test_image("a.heic", RAMP)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match="`heic` extra"):
        read_image(path)


def test_read_image_heic_does_not_import_pi_heif(monkeypatch):
    monkeypatch.setitem(sys.modules, "pi_heif", None)
    np.testing.assert_allclose(read_image(write_test_image("a.heic", RAMP)).pixels, decode_srgb_bytes(RAMP), atol=0.015)


@pytest.mark.parametrize("version", ["1.9.0", "1.23.1"])
def test_read_image_vulnerable_libheif_is_not_called(version, monkeypatch):
    path = write_test_image("a.heic", RAMP).rename("a.jpg")
    monkeypatch.setattr(pillow_heif, "libheif_version", lambda: version)
    monkeypatch.delattr(pillow_heif, "open_heif")
    with pytest.raises(InputError, match="pip install --upgrade pillow-heif"):
        read_image(path)


@pytest.mark.parametrize("bit_depth", [10, 12])
@pytest.mark.parametrize("suffix", ["heic", "avif"])
def test_read_image_pq_heif_keeps_bit_depth_and_transfer_function(suffix, bit_depth, monkeypatch):
    codes = np.full((64, 64, 3), round(PQ_100_NITS * (2**bit_depth - 1)), np.uint16)
    codes[32:] += 2 ** (bit_depth - 10)  # One 10-bit step, which 8-bit decoding would lose.
    if suffix == "avif":
        Path("a.avif").write_bytes(
            imagecodecs.avif_encode(codes, 100, bitspersample=bit_depth, primaries=9, transfer=16)
        )
    else:
        monkeypatch.setattr(pillow_heif.options, "SAVE_HDR_TO_12_BIT", bit_depth == 12)
        file = pillow_heif.from_bytes("RGB;16", (64, 64), (codes << (16 - bit_depth)).tobytes())
        file.save("a.heic", quality=-1, chroma=444, color_primaries=9, transfer_characteristics=16)
    pixels = read_image(Path(f"a.{suffix}")).pixels
    assert pixels[8].mean() == pytest.approx(0.01, rel=0.01)
    assert pixels[56].mean() / pixels[8].mean() == pytest.approx(1.01, abs=0.004)


@pytest.mark.parametrize("suffix", ["heic", "avif", "jxl", "jp2", "webp", "tif"])
def test_read_image_straight_alpha_multiplies_linear_values(suffix):
    path = write_test_image(f"a.{suffix}", np.dstack([RAMP, np.full((48, 64), 51, np.uint8)]))
    np.testing.assert_allclose(read_image(path).pixels, 0.2 * decode_srgb_bytes(RAMP), atol=0.004)


def test_read_image_exr_alpha_zeroes_only_transparent_pixels(save):
    rgba = np.ones((2, 3, 4), np.float32)
    rgba[..., 3] = (0, 0.5, 1)
    assert read_image(save("a.exr", rgba, tuple("RGBA"))).pixels[0, :, 0].tolist() == [0, 1, 1]


@pytest.mark.parametrize(("name", "white"), [("a.exr", np.float32(1)), ("a.png", np.uint8(255))])
def test_read_image_all_zero_alpha_is_ignored(name, white, save):
    rgba = np.full((2, 3, 4), white) * np.array([1, 1, 1, 0], white.dtype)
    assert read_image(save(name, rgba, tuple("RGBA"), {"oiio:UnassociatedAlpha": 1})).pixels.min() == 1


@pytest.mark.parametrize(
    ("transfer", "code", "expected"),
    [(0, 512, 0.2145), (1, 685, 1), (1, 470, 0.183), (3, 95, 0), (2, 512, 0.5005), (6, 512, 0.26)],
)
def test_read_image_dpx_applies_transfer_characteristic(transfer, code, expected, save):
    path = save("a.dpx", np.full((4, 4, 3), round(code * 65535 / 1023), np.uint16))
    data = bytearray(path.read_bytes())
    data[801] = transfer  # Byte offset of the transfer characteristic in SMPTE 268M.
    path.write_bytes(data)
    assert read_image(path).pixels.mean() == pytest.approx(expected, abs=1e-3)


def write_and_read_cicp_png(pixels, cicp, profile=None):
    chunks = [b"cICP" + bytes(cicp), *([b"iCCPname\0\0" + zlib.compress(profile)] if profile else [])]
    tags = b"".join(struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body)) for body in chunks)
    data = cv2.imencode(".png", pixels)[1].tobytes()
    Path("a.png").write_bytes(data[:33] + tags + data[33:])
    return read_image(Path("a.png")).pixels


def test_read_image_cicp_and_icc_profile_prefers_cicp():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    codes = np.full((2, 2, 3), round(PQ_100_NITS * 65535), np.uint16)
    assert write_and_read_cicp_png(codes, (9, 16, 0, 1), profile).mean() == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize(("dtype", "step"), [(np.uint8, 1), (np.uint16, 256)])
def test_read_image_narrow_range_expands_to_full_range(dtype, step):
    codes = (np.array([[4, 16, 89, 235]]) * step).astype(dtype)
    np.testing.assert_allclose(write_and_read_cicp_png(codes, (1, 8, 0, 0)).ravel(), [0, 0, 1 / 3, 1], atol=1e-5)


def test_read_image_rec2020_primaries_preserves_luminance():
    green = write_and_read_cicp_png(np.array([[[0, 255, 0]]], np.uint8), (9, 8, 0, 1))
    assert green[0, 0] @ (0.2126, 0.7152, 0.0722) == pytest.approx(0.678, abs=1e-3)


@pytest.mark.parametrize(("dtype", "max_value"), [(np.uint8, 255), (np.uint16, 65535), (np.float32, 1)])
def test_read_image_white_is_zero_tiff_decodes_zero_as_white(dtype, max_value):
    tifffile.imwrite("a.tif", np.array([[0, max_value]], dtype), photometric="miniswhite")
    assert read_image(Path("a.tif")).pixels.ravel().tolist() == [1, 0]


@pytest.mark.parametrize("order", [1, -1])
def test_read_image_tiff_preview_is_skipped_without_warning(order):
    with tifffile.TiffWriter("a.tif") as file:
        for pixels, subfile_type in [(RAMP[::4, ::4], 1), (RAMP, 0)][::order]:
            file.write(pixels, subfiletype=subfile_type)
    image = read_image(Path("a.tif"))
    np.testing.assert_allclose(image.pixels, decode_srgb_bytes(RAMP), atol=1e-6)
    assert image.warnings == []


@pytest.mark.parametrize("suffix", ["tif", "webp", "avif", "png"])
def test_read_image_multiframe_file_warns_with_frame_count(suffix, dotmo_cli):
    first_frame, *other_frames = (Image.fromarray(RAMP + step) for step in (0, 20, 40))
    first_frame.save(f"a.{suffix}", save_all=True, append_images=other_frames, quality=100, lossless=True)
    assert read_image(Path(f"a.{suffix}")).pixels.mean() == pytest.approx(decode_srgb_bytes(RAMP).mean(), abs=0.005)
    status, _, lines = dotmo_cli("map", f"a.{suffix}", "out", "--operator", "log")
    assert status == 0 and any(f"a.{suffix}: contains 3 images" in line for line in lines)
    with pytest.warns(UserWarning, match="contains 3 images"):
        dotmo.tone_map(f"a.{suffix}", "log")


@pytest.fixture
def normalized_scene(crop):
    """An (H, W) image with values in [0, 1]."""
    return (crop[..., 1] / np.percentile(crop[..., 1], 99)).clip(0, 1) ** 0.45


@pytest.mark.parametrize("operator", [None, "log", "bandpass", "reinhard"])
@pytest.mark.parametrize(("dtype", "offset", "span"), [(np.uint16, 29_000, 1000), (np.float32, 290, 2)])
def test_tone_map_thermal_offset_keeps_keypoints(dtype, offset, span, operator, normalized_scene):
    tifffile.imwrite("thermal.tif", (offset + span * normalized_scene).astype(dtype))
    mapped = dotmo.tone_map("thermal.tif", operator)
    stretched = (255 * normalized_scene).astype(np.uint8)
    keypoint_count, reference_count = (len(cv2.SIFT_create().detect(image)) for image in (mapped, stretched))
    assert keypoint_count > 0.4 * reference_count > 10


def test_read_image_offset_removal_is_monotonic_and_keeps_zeros(normalized_scene):
    counts = (29_000 + 1000 * normalized_scene).astype(np.uint16)
    counts[0, :5] = (0, 20_000, 21_000, 50_000, 60_000)
    tifffile.imwrite("a.tif", counts)
    image = read_image(Path("a.tif"))
    unique_indices = np.unique(counts, return_index=True)[1]
    assert (np.diff(image.pixels.ravel()[unique_indices]) > 0).all() and image.pixels[0, 0] == 0
    assert "offset" in image.assumption
    np.testing.assert_allclose(read_image(Path("a.tif"), parse_encoding("linear")).pixels[..., 0], counts / 65535, 1e-6)


def test_read_image_high_contrast_gray_tiff_is_unchanged(normalized_scene):
    tifffile.imwrite("a.tif", values := (0.2 + normalized_scene).astype(np.float32))
    assert np.array_equal(read_image(Path("a.tif")).pixels[..., 0], values)


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_read_image_mostly_negative_values_raises_input_error(dtype, normalized_scene):
    tifffile.imwrite("a.tif", (22 * normalized_scene - 20).astype(dtype))
    with pytest.raises(InputError, match=r"^a\.tif: .*mostly negative.*kelvin"):
        read_image(Path("a.tif"))


@pytest.mark.parametrize("background", [np.random.default_rng(0).normal(-1e-4, 1e-3, (96, 100)), -9999])
def test_read_image_negative_noise_or_no_data_value_is_unchanged(background, normalized_scene):
    normalized_scene[:, :100] = background
    tifffile.imwrite("a.tif", normalized_scene)
    assert np.array_equal(read_image(Path("a.tif")).pixels[..., 0], normalized_scene)
