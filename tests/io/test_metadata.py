"""Transfer of EXIF and XMP from each input format to each output format."""

import json
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import brotli
import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps, PngImagePlugin
from PIL.ExifTags import GPS, IFD, Base
from PIL.TiffImagePlugin import IFDRational

from dotmo.io.metadata import read_header
from dotmo.io.read import read_image
from dotmo.io.write import write_image

PIXELS = np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8)
CAMERA_TAGS = {
    Base.FocalLength: IFDRational(88, 10),
    Base.FocalLengthIn35mmFilm: 24,
    Base.DateTimeOriginal: "2024:05:01 10:00:00",
    Base.SubsecTimeOriginal: "025",
    Base.OffsetTimeOriginal: "+02:00",
}
GPS_TAGS = {
    GPS.GPSLatitudeRef: "S",
    GPS.GPSLatitude: (12, 34, IFDRational(56_789_123, 10**6)),
    GPS.GPSLongitudeRef: "W",
    GPS.GPSLongitude: (45, 6, 7),
    GPS.GPSAltitudeRef: b"\1",
    GPS.GPSAltitude: IFDRational(12_345, 1000),
    GPS.GPSDOP: IFDRational(1, 50),
    GPS.GPSHPositioningError: IFDRational(3, 100),
}
OUTPUT_NAMES = ["out.png", "out.jpg", "out.tif"]


def make_xmp_packet(attributes, elements=""):
    namespaces = " ".join(f'xmlns:{name}="urn:{name}"' for name in ("drone-dji", "exif", "tiff", "xmp", "rdf"))
    description = f"<rdf:Description {attributes}>{elements}</rdf:Description>"
    return f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF {namespaces}>{description}</rdf:RDF></x:xmpmeta>'.encode()


DRONE_XMP = make_xmp_packet('drone-dji:GimbalYawDegree="+84.2" drone-dji:Pilot="Zoë"')


def make_box(box_type, content):
    return struct.pack(">I", len(content) + 8) + box_type + content


def write_tagged_image(name, xmp=DRONE_XMP, camera_tags=CAMERA_TAGS, orientation=1):
    exif = Image.Exif()
    exif.update({Base.Make: "Testcam", Base.Model: "One", Base.Orientation: orientation})
    exif.update(
        {IFD.Exif: camera_tags, IFD.GPSInfo: GPS_TAGS} | ({Base.XMLPacket: xmp} if name.endswith("tif") else {})
    )
    path = Path(name)
    block = exif.tobytes()
    if name.endswith("jxl"):
        tags = [(b"Exif", bytes(4) + block[6:]), (b"xml ", xmp)]
        boxes = [
            make_box(b"brob", box_type + brotli.compress(body)) if "brotli" in name else make_box(box_type, body)
            for box_type, body in tags
        ]
        path.write_bytes(imagecodecs.jpegxl_encode(PIXELS, usecontainer=True) + b"".join(boxes))
    elif name.endswith("jp2"):
        uuids = [b"JpgTiffExif->JP2" + block[6:], bytes.fromhex("be7acfcb97a942e89c71999491e3afac") + xmp]
        Image.fromarray(PIXELS).save(path)
        path.write_bytes(path.read_bytes() + b"".join(make_box(b"uuid", body) for body in uuids))
    elif name.endswith("heic"):
        pillow_heif.from_pillow(Image.fromarray(PIXELS)).save(path, exif=block, xmp=xmp, quality=-1, chroma=444)
    else:
        text = PngImagePlugin.PngInfo()
        text.add_itxt("XML:com.adobe.xmp", xmp.decode())
        Image.fromarray(PIXELS).save(path, exif=block, xmp=xmp, pnginfo=text, quality=100, subsampling="4:4:4")
    return path


def copy_metadata(source, output):
    write_image(Path(output), PIXELS[..., 0], read_image(source).metadata | {"Software": "test-tag"})
    return Path(output)


@pytest.mark.parametrize("output", OUTPUT_NAMES)
@pytest.mark.parametrize("source", ["jpg", "png", "tif", "webp", "avif", "heic", "jxl", "brotli.jxl", "jp2"])
def test_write_image_any_source_format_preserves_exif_and_xmp(source, output):
    with Image.open(copy_metadata(write_tagged_image(f"a.{source}"), output)) as image:
        exif = image.getexif()
        assert (exif[Base.Make], exif[Base.Model], image.info["xmp"]) == ("Testcam", "One", DRONE_XMP)
        assert exif.get_ifd(IFD.Exif) == CAMERA_TAGS and exif.get_ifd(IFD.GPSInfo) == GPS_TAGS


def test_read_image_png_exif_after_pixel_data_is_read():
    Image.fromarray(PIXELS).save("a.png")
    exif = Image.Exif()
    exif[Base.Make] = "Testcam"
    body = b"eXIf" + exif.tobytes()[6:]
    data = Path("a.png").read_bytes()
    chunk = struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
    Path("a.png").write_bytes(data[:-12] + chunk + data[-12:])
    assert read_image(Path("a.png")).metadata == {"Make": "Testcam"}


def test_write_image_exr_attributes_become_exif(save):
    source = save("a.exr", np.ones((4, 4, 3), np.float32), None, {"Make": "Zoë", "Exif:FocalLength": 8.5})
    with Image.open(copy_metadata(source, "out.png")) as image:
        assert image.getexif()[Base.Make].encode("latin-1").decode() == "Zoë"
        assert image.getexif().get_ifd(IFD.Exif)[Base.FocalLength] == 8.5


@pytest.mark.parametrize("suffix", ["heic", "avif", "jpg"])
def test_write_image_rotated_source_displays_upright(suffix):
    decoded = read_image(write_tagged_image(f"a.{suffix}", make_xmp_packet('tiff:Orientation="6"'), orientation=6))
    write_image(Path("out.png"), (255 * decoded.pixels[..., 1] ** 0.45).astype(np.uint8), decoded.metadata)
    with Image.open("out.png") as image:
        assert read_header(Path("out.png"))["Orientation"] == image.getexif()[Base.Orientation]
        assert abs(np.rot90(PIXELS[..., 1], -1).astype(int) - ImageOps.exif_transpose(image)).mean() < 4


@pytest.mark.parametrize("output", OUTPUT_NAMES)
@pytest.mark.parametrize(
    "xmp", [make_xmp_packet('xmp:CreatorTool="Editor"'), make_xmp_packet("", "<tiff:Software>Editor</tiff:Software>")]
)
def test_write_image_xmp_creator_tool_does_not_override_software_tag(xmp, output):
    assert read_header(copy_metadata(write_tagged_image("a.jpg", xmp), output))["Software"] == "test-tag"


def test_write_image_oversized_xmp_writes_extended_xmp():
    long_packet = make_xmp_packet(f'drone-dji:Log="{"0123456789" * 15_000}"')
    with Image.open(copy_metadata(write_tagged_image("a.png", long_packet), "out.jpg")) as image:
        parts = [body[35:] for _, body in image.applist if body.startswith(b"http://ns.adobe.com/xmp/extension/")]
        assert b"".join(part[40:] for part in parts) == long_packet and parts[0][:32] in image.info["xmp"]


def test_write_image_output_gives_colmap_same_focal_and_gps_priors():
    focal_plane_tags = {Base.FocalLength: IFDRational(88, 10), Base.FocalPlaneXResolution: IFDRational(1000, 3)}
    editor_xmp = make_xmp_packet('exif:FocalLength="88/10" exif:FocalLengthIn35mmFilm="24" tiff:ImageWidth="3008"')
    sources = [
        write_tagged_image("basic.jpg"),
        write_tagged_image("basic.png"),
        write_tagged_image("plane.jpg", camera_tags=focal_plane_tags | {Base.FocalPlaneResolutionUnit: 3}),
        write_tagged_image(
            "plane.png",
            make_xmp_packet('exif:FocalLength="88/10"'),
            focal_plane_tags | {Base.FocalPlaneResolutionUnit: 3},
        ),
        write_tagged_image("edited.jpg", editor_xmp),
        write_tagged_image("only_xmp.png", editor_xmp, camera_tags={Base.SubsecTime: "0"}),
    ]
    rows = [
        [str(source), *(str(copy_metadata(source, f"{source}.{name}")) for name in OUTPUT_NAMES)] for source in sources
    ]
    script = """
import json, sys, pycolmap
def read_priors(name):
    bitmap = pycolmap.Bitmap.read(name, False)
    return bitmap.exif_focal_length(), bitmap.exif_latitude(), bitmap.exif_longitude(), bitmap.exif_altitude()
print(json.dumps([[read_priors(name) for name in row] for row in json.loads(sys.argv[1])]))
"""
    all_priors = json.loads(subprocess.check_output([sys.executable, "-c", script, json.dumps(rows)]))
    for row, (source_priors, png_priors, jpeg_priors, tiff_priors) in zip(rows, all_priors):
        assert source_priors[0] > 0 and source_priors[1:] == pytest.approx([-12.582441, -45.101944, -12.345])
        assert png_priors == jpeg_priors == source_priors, row
        assert tiff_priors[:3] == source_priors[:3], row  # COLMAP reads no altitude sign from any TIFF.
