"""Regression tests on sample files with unusual encodings or metadata."""

import cv2
import numpy as np
import OpenImageIO as oiio
import pytest
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

import dotmo
from dotmo.io.read import read_image
from dotmo.io.write import write_image


@pytest.fixture
def sample_directory(shared):
    return shared / "data/awkward"


def read_log_luminance(path):
    return np.log(cv2.blur((read_image(path).pixels * (0.2126, 0.7152, 0.0722)).sum(2), (5, 5)))


def count_keypoints(path):
    return len(cv2.SIFT_create().detect(dotmo.tone_map(path)))


@pytest.mark.parametrize(
    ("name", "expected_shape"),
    [
        ("Konica_Minolta_DiMAGE_Z3.jpg", (100, 70)),
        ("Sony_DigitalMavica.jpg", (263, 350)),
        ("DC50.KDC", (512, 768)),
        ("dng_crop.dng", (134, 184)),
    ],
)
def test_read_image_unusual_camera_file_has_expected_shape(name, expected_shape, sample_directory):
    assert read_image(sample_directory / name).pixels.shape[:2] == expected_shape


@pytest.mark.parametrize(
    "name",
    [
        *("samsung_sos.jpg", "pad_before_marker.jpg", "no_eoi.jpg", "phone.avif", "stereo.mpo", "film.dpx"),
        *("thumb_first.tif", "miniswhite16.tif", "png16_pq_with_icc.png", "dng_float_hdr.dng"),
    ],
)
def test_read_image_reencoded_file_matches_reference_luminance(name, sample_directory):
    log_ratio = read_log_luminance(sample_directory / name) - read_log_luminance(sample_directory / "ref.png")
    assert np.median(abs(log_ratio - np.median(log_ratio))) < 0.03


@pytest.mark.parametrize(("name", "min_fraction"), [("dng_float_hdr.dng", 0.8), ("thermal_centikelvin.tif", 0.4)])
def test_tone_map_extreme_value_range_keeps_keypoints(name, min_fraction, sample_directory):
    assert count_keypoints(sample_directory / name) > min_fraction * count_keypoints(sample_directory / "ref.png")


def test_read_image_exr_alpha_mask_zeroes_transparent_pixels(sample_directory):
    rgba = oiio.ImageBuf(str(sample_directory / "exr_alpha_mask.exr")).get_pixels(oiio.FLOAT)
    assert np.array_equal(read_image(sample_directory / "exr_alpha_mask.exr").pixels, rgba[..., :3] * rgba[..., 3:])


def test_read_image_multipage_tiff_warns_with_page_count(sample_directory):
    assert "contains 3 images" in read_image(sample_directory / "stack3.tif").warnings[0]


@pytest.mark.parametrize("name", ["Nikon_D70.jpg", "xmp_only.png", "dji.jpg", "gpano.jpg", "rot6_tif.tif"])
def test_write_image_camera_metadata_is_preserved(name, sample_directory, tmp_path):
    write_image(tmp_path / "out.png", np.zeros((8, 8), np.uint8), read_image(sample_directory / name).metadata)
    with Image.open(sample_directory / name) as source, Image.open("out.png") as output:
        for key in (
            b"GimbalYawDegree",
            b"RtkFlag",
            b"GPano:ProjectionType",
            b"exif:FocalLengthIn35mm",
            b"exif:GPSLatitude",
        ):
            assert (key in output.info.get("xmp", b"")) == (key in source.info.get("xmp", b""))
        source_exif = source.getexif()
        output_exif = output.getexif()
        assert output_exif.get_ifd(IFD.GPSInfo) == source_exif.get_ifd(IFD.GPSInfo)
        for tag in (Base.FocalLength, Base.FocalLengthIn35mmFilm, Base.SubsecTimeOriginal):
            assert output_exif.get_ifd(IFD.Exif).get(tag) == source_exif.get_ifd(IFD.Exif).get(tag)
        if name == "rot6_tif.tif":
            assert output_exif.get_ifd(IFD.GPSInfo)[GPS.GPSAltitudeRef] == b"\1"
