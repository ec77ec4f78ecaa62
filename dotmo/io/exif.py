"""Conversion between EXIF and a dictionary, for the tags that structure from motion uses."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from fractions import Fraction
from typing import Any, BinaryIO

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base
from PIL.TiffImagePlugin import IFDRational

Metadata = dict[str, Any]  # EXIF values by Pillow's tag names, and the XMP packet as bytes under XMP_KEY.
XMP_KEY = Base.XMLPacket.name

IMAGE_TAGS = [Base.Make, Base.Model, Base.Orientation, Base.DateTime, Base.Artist, Base.Copyright]
_CAMERA_TAG_NAMES = (
    "FocalLength FocalLengthIn35mmFilm FocalPlaneXResolution FocalPlaneYResolution FocalPlaneResolutionUnit "
    "DigitalZoomRatio SubjectDistance ExifImageWidth ExifImageHeight ExposureTime FNumber ISOSpeedRatings "
    "DateTimeOriginal DateTimeDigitized SubsecTime SubsecTimeOriginal SubsecTimeDigitized "
    "OffsetTime OffsetTimeOriginal OffsetTimeDigitized BodySerialNumber LensMake LensModel LensSerialNumber"
)
_WRITTEN_CAMERA_TAGS = [Base[name] for name in _CAMERA_TAG_NAMES.split()]
# Read for exposure brackets only. Pillow would write the signed ShutterSpeedValue with an unsigned type.
_EXPOSURE_TAG_NAMES = "ShutterSpeedValue ApertureValue RecommendedExposureIndex StandardOutputSensitivity ISOSpeed"
CAMERA_TAGS = [*_WRITTEN_CAMERA_TAGS, *(Base[name] for name in _EXPOSURE_TAG_NAMES.split())]
GPS_TAGS = list(GPS)

_MAX_TAG_BYTES = 1000  # All tags together must fit in one JPEG segment.
_OPENIMAGEIO_TO_PILLOW_NAMES = {
    "PhotographicSensitivity": "ISOSpeedRatings",
    "PixelXDimension": "ExifImageWidth",
    "PixelYDimension": "ExifImageHeight",
}

# Pillow warns about each malformed tag that it skips, and warning filters cannot be scoped to a thread.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")


def suppress_metadata_errors() -> suppress:
    """Return a context manager that suppresses metadata parsing errors.

    A file is valid if its pixels are, and parsers raise arbitrary exception types on malformed tags.
    """
    return suppress(Exception)


def select_tags(ifd: Mapping[int, Any], tags: list[Base] | list[GPS]) -> Metadata:
    """Return the readable values of `tags` in an image file directory (IFD), by tag name."""
    metadata = {}
    for tag in tags:
        if tag in ifd:
            with suppress_metadata_errors():
                value = ifd[tag]
                metadata[tag.name] = value.rstrip("\0") if isinstance(value, str) else value
    return metadata


def load_first_ifd(file: BinaryIO) -> Image.Exif:
    """Load the first IFD of a TIFF structure. The magic number is not validated, since RW2 and ORF use other ones."""
    header = file.read(16)
    byte_order: Any = "little" if header.startswith(b"II") else "big"
    exif = Image.Exif()
    exif.endian = "<" if byte_order == "little" else ">"
    exif.bigtiff = int.from_bytes(header[2:4], byte_order) == 43
    exif.load_from_fp(file, int.from_bytes(header[8:] if exif.bigtiff else header[4:8], byte_order))
    return exif


def parse_exif(exif: Image.Exif) -> Metadata:
    """Return the image, camera and GPS tags and the XMP packet of an EXIF block."""
    # TIFF/EP and DNG may store the camera tags in the first IFD.
    metadata = select_tags(exif, [*IMAGE_TAGS, *CAMERA_TAGS, Base.XMLPacket])
    for ifd_pointer, tags in ((IFD.Exif, CAMERA_TAGS), (IFD.GPSInfo, GPS_TAGS)):
        with suppress_metadata_errors():
            metadata |= select_tags(exif.get_ifd(ifd_pointer), tags)
    return metadata


def parse_spec_attributes(spec: Any) -> Metadata:
    """Return the tags among the attributes of an OpenImageIO ImageSpec, for formats without EXIF, such as EXR."""
    supported_names = {tag.name for tags in (IMAGE_TAGS, CAMERA_TAGS, GPS_TAGS) for tag in tags}
    metadata = {}
    for attribute in spec.extra_attribs:
        with suppress_metadata_errors():
            name = attribute.name.removeprefix("Exif:").replace("GPS:", "GPS")
            name = _OPENIMAGEIO_TO_PILLOW_NAMES.get(name, name)
            if name in supported_names:
                value = attribute.value
                metadata[name] = value.encode().decode("latin-1") if isinstance(value, str) else value
    return metadata


def _convert_floats_to_rationals(value: Any) -> Any:
    """EXIF stores rationals instead of floats. 0/0 means that the value is unknown."""
    if isinstance(value, tuple):
        return tuple(map(_convert_floats_to_rationals, value))
    if isinstance(value, float):
        return IFDRational(Fraction(abs(value)).limit_denominator(10**5)) if abs(value) < 4e4 else IFDRational(0, 0)
    return value


def _build_ifd(metadata: Metadata, tags: list[Base] | list[GPS]) -> dict[int, Any]:
    return {tag.value: _convert_floats_to_rationals(metadata[tag.name]) for tag in tags if tag.name in metadata}


def _build_unvalidated_exif(metadata: Metadata) -> Image.Exif:
    exif = Image.Exif()
    for tag, value in _build_ifd(metadata, [*IMAGE_TAGS, Base.Software]).items():
        # Pillow reads strings as Latin-1 but writes them as ASCII. Passing bytes preserves non-ASCII characters.
        exif[tag] = value.encode("latin-1", "replace") if isinstance(value, str) else value
    for ifd_pointer, tags in ((IFD.Exif, _WRITTEN_CAMERA_TAGS), (IFD.GPSInfo, GPS_TAGS)):
        if entries := _build_ifd(metadata, tags):
            exif.get_ifd(ifd_pointer).update(entries)
            exif[ifd_pointer] = entries
    return exif


def _is_serializable(metadata: Metadata, max_bytes: int) -> bool:
    with suppress_metadata_errors():
        return len(_build_unvalidated_exif(metadata).tobytes()) <= max_bytes
    return False


def build_exif(metadata: Metadata) -> Image.Exif:
    """Build an EXIF block, omitting tags whose values have an invalid type or are too long."""
    if not _is_serializable(metadata, 4 * _MAX_TAG_BYTES):
        metadata = {name: value for name, value in metadata.items() if _is_serializable({name: value}, _MAX_TAG_BYTES)}
    return _build_unvalidated_exif(metadata)
