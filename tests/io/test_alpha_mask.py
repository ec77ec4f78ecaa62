"""Alpha channels as masks."""

import numpy as np
import OpenImageIO as oiio
import pytest
from PIL import Image

from dotmo.errors import InputError
from dotmo.io import raster
from dotmo.io.read import read_alpha_mask, read_image

EXPECTED_MASK = np.ones((80, 96), bool)
EXPECTED_MASK[:48, :32] = False
RGBA = np.dstack([np.random.default_rng(0).integers(170, 190, (80, 96, 3)), 255 * EXPECTED_MASK]).astype(np.uint8)
FILE_NAMES = ["a.png", "a.tif", "a.exr", "a.webp", "a.jp2", "a.jxl", "a.dpx", "a.bmp", "a.avif", "a.heic"]


def write_image(path, pixels, **options):
    if path.suffix == ".heic":
        pytest.importorskip("pillow_heif").from_pillow(Image.fromarray(pixels)).save(path, quality=-1, **options)
    elif path.suffix in (".avif", ".webp", ".png"):
        Image.fromarray(pixels).save(path, quality=100, **options)
    else:
        assert oiio.ImageBuf(np.ascontiguousarray(pixels)).write(str(path))
    return path


@pytest.mark.parametrize("name", FILE_NAMES)
def test_read_alpha_mask_rgba_file_returns_stored_mask(tmp_path, monkeypatch, name):
    monkeypatch.setattr(raster, "CHUNK_PIXELS", 1)
    mask = read_alpha_mask(write_image(tmp_path / name, RGBA))
    np.testing.assert_array_equal(mask, EXPECTED_MASK, strict=True)


@pytest.mark.parametrize("name", [*FILE_NAMES, "a.jpg"])
def test_read_alpha_mask_rgb_file_returns_none_without_decoding(tmp_path, monkeypatch, name):
    monkeypatch.delattr(raster, "_read_rows")
    monkeypatch.delattr("cv2.imdecode")
    assert read_alpha_mask(write_image(tmp_path / name, RGBA[..., :3])) is None


@pytest.mark.parametrize("name", ["a.png", "a.avif", "a.heic"])
def test_read_alpha_mask_rotated_file_matches_decoded_grid(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = write_image(tmp_path / name, RGBA, exif=exif.tobytes())
    np.testing.assert_array_equal(read_alpha_mask(path), read_image(path).pixels[..., 0] > 0)


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "LA"])
def test_read_alpha_mask_png_transparency_returns_stored_mask(tmp_path, mode):
    image = Image.fromarray(RGBA if mode == "LA" else EXPECTED_MASK.astype(np.uint8) * 200).convert(mode)
    options = {} if mode == "LA" else {"transparency": image.getpixel((0, 0))}
    image.save(tmp_path / "a.png", **options)
    np.testing.assert_array_equal(read_alpha_mask(tmp_path / "a.png"), EXPECTED_MASK)


def test_read_alpha_mask_all_zero_alpha_returns_none(tmp_path):
    assert read_alpha_mask(write_image(tmp_path / "a.png", RGBA * np.uint8([1, 1, 1, 0]))) is None


def test_read_alpha_mask_truncated_file_raises_input_error(tmp_path):
    path = write_image(tmp_path / "a.png", RGBA)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match=r"a\.png"):
        read_alpha_mask(path)
