"""A JPEG is accepted if and only if its pixel data is complete."""

import struct
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from dotmo import InputError
from dotmo.io.read import read_image
from dotmo.io.write import write_image

NOISE = np.random.default_rng(0).integers(0, 256, (64, 80, 3), np.uint8)
START_OF_SCAN = b"\xff\xda"
END_OF_IMAGE = b"\xff\xd9"
SAVE_OPTIONS = {"baseline": {}, "progressive": {"progressive": True}, "restarts": {"restart_marker_rows": 1}}


def encode_jpeg(**options):
    Image.fromarray(NOISE).save(file := BytesIO(), "JPEG", **options)
    return file.getvalue()


def decode_jpeg(data):
    Path("a.jpg").write_bytes(data)
    return read_image(Path("a.jpg")).pixels


def insert_segment(data, marker, body):
    return data[:2] + bytes([0xFF, marker]) + struct.pack(">H", len(body) + 2) + body + data[2:]


def zero_scan_header(data):
    end = data.index(START_OF_SCAN) + 14
    return data[: end - 3] + bytes(3) + data[end:]


def insert_invalid_thumbnail(data):
    thumbnail_ifd = struct.pack("<H" + "HHII" * 3 + "I", 3, 259, 3, 1, 6, 513, 4, 1, 60000, 514, 4, 1, 9000, 0)
    return insert_segment(data, 0xE1, b"Exif\0\0II*\0" + struct.pack("<IHI", 8, 0, 14) + thumbnail_ifd)


HARMLESS_DEVIATIONS = {
    "missing end marker": lambda data: data[:-2],
    "padding before a marker": lambda data: data.replace(START_OF_SCAN, b"\0\0" + START_OF_SCAN, 1),
    "padding before the end": lambda data: data[:-2] + b"\x55" * 40 + END_OF_IMAGE,
    "zeros after the end": lambda data: data + bytes(500),
    "a video after the end": lambda data: data + b"ftypmp42" + NOISE.tobytes(),
    "unknown JFIF version": lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\7", 1),
    "thumbnail": insert_invalid_thumbnail,
    "IPTC": lambda data: insert_segment(data, 0xED, b"Photoshop 3.0\x008BIM\4\4\0\0\0\0\0\x09\x1c\2\x78\x7f\xffab"),
    "ICC": lambda data: insert_segment(data, 0xE2, b"ICC_PROFILE\0\1\1short"),
    "XMP": lambda data: insert_segment(data, 0xE1, b"http://ns.adobe.com/xap/1.0/\0<x:xmpmeta><rdf:\xa9"),
}
DATA_LOSSES = {
    "truncated": lambda data: data[:-900],
    "truncated with end marker": lambda data: data[:-900] + END_OF_IMAGE,
    "zero-filled tail": lambda data: data[:-900] + bytes(9000),
    "missing middle": lambda data: data[:-900] + data[-60:],
}


@pytest.mark.parametrize("scan_mode", SAVE_OPTIONS)
@pytest.mark.parametrize("deviation", HARMLESS_DEVIATIONS)
def test_read_image_harmless_deviation_keeps_pixels(deviation, scan_mode, capfd):
    valid_data = encode_jpeg(**SAVE_OPTIONS[scan_mode])
    assert np.array_equal(decode_jpeg(HARMLESS_DEVIATIONS[deviation](valid_data)), decode_jpeg(valid_data))
    assert capfd.readouterr().err == ""


def test_read_image_zeroed_scan_header_keeps_pixels():
    assert np.array_equal(decode_jpeg(zero_scan_header(encode_jpeg())), decode_jpeg(encode_jpeg()))


@pytest.mark.parametrize("scan_mode", SAVE_OPTIONS)
@pytest.mark.parametrize("loss", DATA_LOSSES)
@pytest.mark.parametrize("deviation", [bytes, zero_scan_header, HARMLESS_DEVIATIONS["padding before a marker"]])
def test_read_image_data_loss_after_harmless_deviation_raises_input_error(deviation, loss, scan_mode):
    with pytest.raises(InputError, match=r"^a\.jpg: [^\n]*again$"):
        decode_jpeg(DATA_LOSSES[loss](deviation(encode_jpeg(quality=95, **SAVE_OPTIONS[scan_mode]))))


def test_read_image_truncated_between_scans_raises_input_error():
    data = encode_jpeg(progressive=True)
    with pytest.raises(InputError, match="last scan"):
        decode_jpeg(data[: data.rindex(START_OF_SCAN)])


@pytest.mark.slow
@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(st.integers(6, 205), st.integers(0, 255), min_size=1, max_size=6))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_read_image_corrupt_exif_keeps_pixels_and_writable_metadata(byte_changes):
    exif = Image.Exif()
    exif.update({271: "Testcam", 274: 6, 0x8769: {0x920A: 8.8, 0xA405: 24}, 0x8825: {2: (1, 2, 3), 5: b"\1", 6: 9}})
    block = bytearray(exif.tobytes().ljust(206, b"\0"))
    for position, value in byte_changes.items():
        block[position] = value
    expected = decode_jpeg(encode_jpeg())
    assert np.array_equal(decode_jpeg(insert_segment(encode_jpeg(), 0xE1, bytes(block))), expected)
    for name in ("out.png", "out.jpg", "out.tif"):
        write_image(Path(name), NOISE, read_image(Path("a.jpg")).metadata | {"Software": "test-tag"})
        assert b"test-tag" in Path(name).read_bytes()


def test_read_image_stereo_mpo_returns_first_view_with_warning():
    left, right = (Image.new("L", (16, 16), value) for value in (255, 0))
    left.save("a.mpo", save_all=True, append_images=[right])
    image = read_image(Path("a.mpo"))
    assert image.pixels.min() == 1 and "a.mpo: contains 2 images" in image.warnings[0]
    assert read_image(Path("a.mpo").rename("with_preview.jpg")).warnings == []
