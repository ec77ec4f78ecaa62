"""XMP packets. They are edited as text, because consumers match prefixes literally and cameras write invalid XML."""

import hashlib
import re
import struct

_MAX_JPEG_PACKET_BYTES = 65_400
_EXTENDED_XMP_REFERENCE = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b'<rdf:Description rdf:about="" xmlns:xmpNote="http://ns.adobe.com/xmp/note/" xmpNote:HasExtendedXMP="%b"/>'
    b"</rdf:RDF></x:xmpmeta>"
)


def remove_properties(packet: bytes, *property_names: bytes) -> bytes:
    """Remove simple properties, such as b"tiff:Orientation", in both their attribute and their element form."""
    name_pattern = b"|".join(property_names)
    attribute_pattern = rb"""\s(?:%b)\s*=\s*(?:"[^"]*"|'[^']*')""" % name_pattern
    element_pattern = rb"<(%b)(?:\s[^<>]*)?>[^<]*</\1>" % name_pattern
    return re.sub(attribute_pattern + b"|" + element_pattern, b"", packet)


def build_jpeg_options(packet: bytes) -> dict[str, bytes]:
    """Return the keyword arguments of `Image.save` that embed `packet`, as Extended XMP if it exceeds one segment."""
    if len(packet) <= _MAX_JPEG_PACKET_BYTES:
        return {"xmp": packet}
    digest = hashlib.md5(packet, usedforsecurity=False).hexdigest().upper().encode()
    segments = []
    for offset in range(0, len(packet), _MAX_JPEG_PACKET_BYTES):
        payload = b"http://ns.adobe.com/xmp/extension/\0" + digest + struct.pack(">II", len(packet), offset)
        payload += packet[offset : offset + _MAX_JPEG_PACKET_BYTES]
        segments.append(b"\xff\xe1" + struct.pack(">H", len(payload) + 2) + payload)
    return {"xmp": _EXTENDED_XMP_REFERENCE % digest, "extra": b"".join(segments)}
