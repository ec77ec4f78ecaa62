"""Parsers for the PNG chunks and ISO base media file format boxes that the decoders do not expose."""

import os
import struct
from collections.abc import Collection, Iterator
from typing import BinaryIO

CANON_UUID = bytes.fromhex("85c0b687820f11e08111f4ce462b6a48")
# The types of container boxes, and the offset in bytes of each one's first child.
_FIRST_CHILD_OFFSETS = {b"moov": 0, CANON_UUID: 0, b"meta": 4, b"iprp": 0, b"ipco": 0}


def find_boxes(
    file: BinaryIO, box_types: Collection[bytes], end_offset: int | None = None
) -> Iterator[tuple[bytes, bytes]]:
    """Search the boxes of a CR3, AVIF, JPEG XL or JPEG 2000 file recursively.

    Args:
        file: Seekable binary file.
        box_types: Four-character codes to find. The type of a `uuid` box is its 16-byte UUID.
        end_offset: Search from the current position to this offset. By default, the whole file is searched.

    Yields:
        The type and payload of each matching box, in file order.
    """
    if end_offset is None:
        end_offset = file.seek(0, os.SEEK_END)
        file.seek(0)
    while (box_start := file.tell()) + 8 <= end_offset:
        size, box_type = struct.unpack(">I4s", file.read(8))
        if size == 1:
            size = int.from_bytes(file.read(8))
        if box_type == b"uuid":
            box_type = file.read(16)
        box_end = box_start + size if size else end_offset
        if not file.tell() <= box_end <= end_offset:
            return
        if box_type in box_types:
            yield box_type, file.read(box_end - file.tell())
        elif box_type in _FIRST_CHILD_OFFSETS:
            file.seek(_FIRST_CHILD_OFFSETS[box_type], os.SEEK_CUR)
            yield from find_boxes(file, box_types, box_end)
        file.seek(box_end)


def find_chunks(file: BinaryIO, chunk_types: Collection[bytes]) -> Iterator[tuple[bytes, int]]:
    """Search the chunks of a PNG file.

    Args:
        file: Seekable binary file.
        chunk_types: Four-character codes to find.

    Yields:
        The type and length in bytes of each matching chunk, with `file` positioned at the chunk's data.
    """
    file.seek(8)
    while len(header := file.read(8)) == 8 and header[4:] != b"IEND":
        length = int.from_bytes(header[:4])
        data_offset = file.tell()
        if header[4:] in chunk_types:
            yield header[4:], length
        file.seek(data_offset + length + 4)
