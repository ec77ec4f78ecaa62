"""Extraction of EXIF and XMP from each container format.

OpenImageIO is not used for this: it drops XMP packets and the altitude sign of a TIFF, and it lets misparsed XMP
values override EXIF.
"""

from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import brotli
import OpenImageIO as oiio
from PIL import Image, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from dotmo.io import exif, xmp
from dotmo.io.containers import find_boxes, find_chunks
from dotmo.io.exif import XMP_KEY, Metadata, suppress_metadata_errors

_XMP_BOX_TYPES = (b"xml ", bytes.fromhex("be7acfcb97a942e89c71999491e3afac"))
_JP2_EXIF_BOX_TYPE = b"JpgTiffExif->JP2"
_CR3_BOX_TAGS: dict[bytes, Any] = {b"CMT1": exif.IMAGE_TAGS, b"CMT2": exif.CAMERA_TAGS, b"CMT4": exif.GPS_TAGS}


def is_utf8(path: Path) -> bool:
    """Return whether `path` is valid UTF-8. OpenImageIO cannot open other paths."""
    return str(path).encode(errors="replace").decode() == str(path)


def read_header(path: Path) -> Any:
    """Return the OpenImageIO ImageSpec of the first subimage, or None if the file cannot be opened."""
    file = oiio.ImageInput.open(str(path)) if path.is_file() and is_utf8(path) else None
    if file is None:
        oiio.geterror()  # OpenImageIO prints unretrieved errors at exit.
        return None
    spec = file.spec(0, 0)
    file.geterror()
    file.close()
    return spec


def parse_pillow_info(info: Mapping[Any, Any]) -> Metadata:
    """Parse the EXIF and XMP blocks in the `info` dictionary of a Pillow image."""
    metadata = {XMP_KEY: info["xmp"]} if info.get("xmp") else {}
    with suppress_metadata_errors():
        empty_image = Image.Image()
        empty_image.info = dict(info)
        metadata = exif.parse_exif(empty_image.getexif()) | metadata
    return metadata


def _read_png_metadata(file: BinaryIO) -> Metadata:
    """Parse the chunks directly. Pillow's PNG reader would decode the pixels to reach the chunks after them."""
    stream = PngImagePlugin.PngStream(file)
    for chunk_type, length in find_chunks(file, (b"eXIf", b"iTXt", b"tEXt", b"zTXt")):
        with suppress_metadata_errors():
            stream.call(chunk_type, file.tell(), length)
    return parse_pillow_info(stream.im_info)


def _read_box_metadata(file: BinaryIO) -> Metadata:
    metadata: Metadata = {}
    for box_type, payload in find_boxes(file, (*_XMP_BOX_TYPES, *_CR3_BOX_TAGS, _JP2_EXIF_BOX_TYPE, b"Exif", b"brob")):
        with suppress_metadata_errors():
            if box_type == b"brob" and payload[:4] in (b"Exif", b"xml "):  # JPEG XL's Brotli-compressed box.
                box_type = payload[:4]
                payload = brotli.decompress(payload[4:])
            if box_type in _XMP_BOX_TYPES and b"rdf:RDF" in payload:  # JPEG 2000 files can hold XML other than XMP.
                metadata[XMP_KEY] = payload
            elif box_type in _CR3_BOX_TAGS:
                metadata |= exif.select_tags(exif.load_first_ifd(BytesIO(payload)), _CR3_BOX_TAGS[box_type])
            elif box_type in (b"Exif", _JP2_EXIF_BOX_TYPE):
                tiff_offset = 4 + int.from_bytes(payload[:4]) if box_type == b"Exif" else 0
                metadata |= parse_pillow_info({"exif": payload[tiff_offset:]})
    return metadata


def read_metadata(file: BinaryIO) -> Metadata:
    """Read the EXIF tags and the XMP packet of an image file.

    Args:
        file: Seekable binary file at offset 0. Its signature determines the format.

    Returns:
        The readable metadata. Malformed tags are omitted and never raise.
    """
    signature = file.read(12)
    file.seek(0)
    with suppress_metadata_errors():
        # The plugins are called directly, because Image.open enforces Pillow's image size limit.
        if signature.startswith(b"\xff\xd8"):
            return parse_pillow_info(JpegImagePlugin.JpegImageFile(file).info)
        if signature[8:] == b"WEBP":
            return parse_pillow_info(WebPImagePlugin.WebPImageFile(file).info)
        if signature.startswith(b"\x89PNG"):
            return _read_png_metadata(file)
        if signature.startswith((b"II", b"MM")):
            return exif.parse_exif(exif.load_first_ifd(file))
        if signature[4:8] in (b"ftyp", b"JXL ", b"jP  "):
            return _read_box_metadata(file)
    return {}


def get_xmp_packet(metadata: Metadata) -> bytes:
    """Return the XMP packet, or b"" if there is none. TIFF files store it with one of several field types."""
    packet = metadata.get(XMP_KEY, b"")
    with suppress_metadata_errors():
        if isinstance(packet, str | bytes | tuple):
            return (packet.encode("latin-1") if isinstance(packet, str) else bytes(packet)).rstrip(b"\0")
    return b""


def replace_orientation(metadata: Metadata, orientation: int) -> Metadata:
    """Return a copy of `metadata` with the EXIF `orientation` that a decoder reports, and no orientation in XMP."""
    packet = xmp.remove_properties(get_xmp_packet(metadata), b"tiff:Orientation")
    return metadata | {"Orientation": orientation} | ({XMP_KEY: packet} if packet else {})
