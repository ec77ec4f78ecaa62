"""Camera RAW decoding and metadata, on synthetic files."""

import struct
import sys
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import rawpy
import tifffile
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from dotmo import InputError
from dotmo.io.raw import read_raw_metadata
from dotmo.io.read import read_image

PHOTOMETRIC_CFA = 32803
PHOTOMETRIC_LINEAR_RAW = 34892
XYZ_TO_REC709 = (32406, -15372, -4986, -9689, 18758, 415, 557, -2040, 10570)
IMAGE_TAGS = {Base.Make: "Testcam", Base.Model: "One"}
GPS_TAGS = {GPS.GPSLatitudeRef: "S", GPS.GPSLatitude: (12, 34, 56.5), GPS.GPSAltitudeRef: b"\1", GPS.GPSAltitude: 7.5}


def write_dng_with_thumbnail(values, *tags, white_level=65535, **options):
    """Write a DNG with Rec. 709 primaries. Its first IFD is a thumbnail, and a SubIFD holds `values`."""
    pattern = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))] if values.ndim == 2 else []
    camera_tags = [
        (271, "s", 0, "Testcam"),
        (272, "s", 0, "One"),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50721, "2i", 9, [number for entry in XYZ_TO_REC709 for number in (entry, 10_000)]),
        (50728, "2I", 3, (1,) * 6),
        (50778, "H", 1, 21),
    ]
    with tifffile.TiffWriter("a.dng") as file:
        file.write(np.zeros((8, 8, 3), np.uint8), subfiletype=1, subifds=1, extratags=camera_tags, metadata=None)
        format_options = (
            {"photometric": PHOTOMETRIC_CFA}
            if pattern
            else {"photometric": PHOTOMETRIC_LINEAR_RAW, "planarconfig": "contig"}
        )
        file.write(
            values,
            extratags=[*pattern, (50717, "I", 1, white_level), *tags],
            metadata=None,
            **format_options,
            **options,
        )
    return Path("a.dng")


def sample_bayer_mosaic(rgb):
    rows, columns = np.indices(rgb.shape[:2])
    return rgb[rows, columns, rows % 2 + columns % 2]


def test_read_image_dng_is_linear_and_unrotated(write_dng):
    image = read_image(write_dng("a.dng"))
    assert image.pixels.shape == (64, 96, 3)
    assert image.pixels[32, 72, 1] / image.pixels[32, 24, 1] == pytest.approx(4, rel=0.02)
    assert image.metadata["Orientation"] == 6 and image.metadata["Make"] == "Testcam"


def test_read_image_raw_without_rawpy_names_install_command(write_dng, monkeypatch):
    monkeypatch.setitem(sys.modules, "rawpy", None)
    with pytest.raises(InputError, match="pip install rawpy"):
        read_image(write_dng("a.dng"))


@pytest.mark.parametrize("suffix", ["KDC", "dcr", "fff", "x3f", "raw", "srf"])
def test_read_image_uncommon_raw_suffix_uses_libraw(suffix, write_dng, dotmo_cli):
    Path("in").mkdir()
    write_dng(f"in/a.{suffix}")
    assert dotmo_cli("map", "in", "out", "--operator", "log")[0] == 0 and Path("out/a.png").exists()
    assert read_image(Path(f"in/a.{suffix}")).pixels.shape == (64, 96, 3)


def test_read_image_raw_highlight_does_not_change_scale():
    values = np.full((64, 96), 8000, np.uint16)
    values[:2, :2] = 52_000
    assert read_image(write_dng_with_thumbnail(values)).pixels[40, 40] == pytest.approx([8000 / 65535] * 3, rel=0.002)


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_read_image_default_crop_is_relative_to_active_area(dtype):
    values = np.random.default_rng(0).uniform(1000, 9000, (64, 96)).astype(dtype)
    active_area_tag = (50829, "H", 4, (2, 4, 62, 94))
    uncropped = read_image(write_dng_with_thumbnail(values, active_area_tag)).pixels
    cropped = read_image(
        write_dng_with_thumbnail(values, active_area_tag, (50719, "H", 2, (8, 6)), (50720, "H", 2, (72, 48)))
    ).pixels
    assert uncropped.shape == (60, 90, 3) and np.array_equal(cropped, uncropped[6:54, 8:80])


@pytest.mark.parametrize("options", [{}, {"compression": "zlib", "predictor": 34894, "tile": (256, 256)}])
@pytest.mark.parametrize("to_sensor_values", [sample_bayer_mosaic, np.asarray])
def test_read_image_float_dng_keeps_twenty_stops(to_sensor_values, options):
    scene = np.full((288, 320, 3), (0.5, 1, 0.25), np.float32)
    scene[:, 32:] *= 2.0**-20
    pixels = read_image(write_dng_with_thumbnail(to_sensor_values(scene), white_level=1, **options)).pixels
    np.testing.assert_allclose(pixels[32, [12, 70]], scene[32, [12, 70]], rtol=0.01)


def test_read_image_float_dng_subtracts_black_level():
    values = np.full((64, 96), 512.25, np.float32)
    values[:, :48] += 100
    pixels = read_image(write_dng_with_thumbnail(values, (50714, "2I", 1, (1024, 2)))).pixels
    assert pixels[32, 12, 1] / pixels[32, 80, 1] == pytest.approx(401, rel=0.01)


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_read_image_truncated_dng_raises_input_error(dtype):
    path = write_dng_with_thumbnail(np.ones((64, 96), dtype))
    path.write_bytes(path.read_bytes()[:8000])
    with pytest.raises(InputError, match=r"^a\.dng: [^\n]*$"):
        read_image(path)


def make_tiff_block(tags):
    exif = Image.Exif()
    exif.endian = "<"
    exif.update(tags)
    return exif.tobytes()[6:]


def make_box(box_type, content):
    return struct.pack(">I", len(content) + 8) + box_type + content


def make_cr3():
    gps_tags = [(1, "s", 0, "S"), (2, "2I", 3, (12, 1, 34, 1, 113, 2)), (5, "B", 1, 1), (6, "2I", 1, (15, 2))]
    tifffile.imwrite(gps_block := BytesIO(), np.zeros((1, 1), np.uint8), extratags=gps_tags)
    camera = make_tiff_block({Base.FocalLength: 23, Base.FocalPlaneXResolution: 2400})
    tags = (
        make_box(b"CMT1", make_tiff_block(IMAGE_TAGS))
        + make_box(b"CMT2", camera)
        + make_box(b"CMT4", gps_block.getvalue())
    )
    canon_uuid = bytes.fromhex("85c0b687820f11e08111f4ce462b6a48")
    return make_box(b"ftyp", b"crx \0\0\0\1") + make_box(b"moov", make_box(b"uuid", canon_uuid + tags))


def make_raf():
    camera = {Base.FocalLength: 23, Base.FocalPlaneXResolution: 600, Base.ExifImageWidth: 1500}
    block = b"Exif\0\0" + make_tiff_block(IMAGE_TAGS | {IFD.Exif: camera, IFD.GPSInfo: GPS_TAGS})
    Image.new("RGB", (8, 8)).save(preview := BytesIO(), "JPEG", exif=block)
    return b"FUJIFILMCCD-RAW ".ljust(84) + struct.pack(">II", 148, preview.tell()).ljust(64) + preview.getvalue()


def make_rw2():
    camera = {Base.FocalLength: 23, Base.FocalPlaneXResolution: 2400}
    return b"IIU\0" + make_tiff_block(IMAGE_TAGS | {IFD.Exif: camera, IFD.GPSInfo: GPS_TAGS})[4:]


@pytest.mark.parametrize("make_container", [make_cr3, make_raf, make_rw2])
def test_read_raw_metadata_non_tiff_container_returns_camera_and_gps_tags(make_container):
    Path("a.raw").write_bytes(make_container())
    metadata = read_raw_metadata(Path("a.raw"), rawpy, longest_side=6000)
    expected = {tag.name: value for tag, value in [*IMAGE_TAGS.items(), *GPS_TAGS.items()]}
    expected |= {"FocalLength": 23, "FocalPlaneXResolution": 2400}
    assert {name: metadata.get(name) for name in expected} == expected


def write_rw2(path, width=560, height=200):
    """Write a minimal Panasonic RW2. Its sensor data is a repeating pattern, at 16 bytes per 14 pixels."""
    tags = [(0x01, 7, 4, 0x30313330), (0x02, 3, 1, width), (0x03, 3, 1, height), (0x09, 3, 1, 1), (0x0A, 3, 1, 12)]
    tags += [(0x2D, 3, 1, 4), (0x10F, 2, 10, 200), (0x110, 2, 8, 220), (0x118, 4, 1, 512)]
    header = b"IIU\0" + struct.pack("<IH", 8, len(tags)) + b"".join(struct.pack("<HHII", *tag) for tag in tags)
    header = (header.ljust(200, b"\0") + b"Panasonic".ljust(20, b"\0") + b"DMC-TST").ljust(512, b"\0")
    block_count = -(-width * height * 16 // 14 // 2**14)
    Path(path).write_bytes(header + b"\x80\x08" * block_count * 2**13)
    return Path(path)


@pytest.mark.parametrize("fraction", [0.3, 0.9])
def test_read_image_truncated_rw2_raises_input_error(fraction):
    path = write_rw2("a.rw2")
    assert read_image(path).pixels.shape == (200, 560, 3)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(InputError, match="ends before its last pixel row"):
        read_image(path)
