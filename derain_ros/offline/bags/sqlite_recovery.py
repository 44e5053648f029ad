"""Reading the rows of a truncated or corrupt SQLite file directly from its leaf pages.

SQLite finds a leaf through interior pages, which are often the last ones written and so the ones lost.
The format is described at https://www.sqlite.org/fileformat.html.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

_TABLE_LEAF = b"\x0d"
_LEAF_HEADER_SIZE = 8
_PARSE_ERRORS = (IndexError, EOFError, ValueError, struct.error)
_NUMBER_SIZES = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0)  # by serial type
_FIRST_BLOB_TYPE = 12


def has_declared_size(path: Path) -> bool:
    """Whether the file has exactly the pages that its header counts."""
    with path.open("rb") as file:
        page_size, _, page_count = _read_geometry(file)
    return path.stat().st_size == page_size * page_count


def recover_rows(path: Path) -> Iterator[tuple[int, list[Any]]]:
    """Yield the rowid and the values of every complete row, of any table, in rowid order within a table."""
    with path.open("rb") as file:
        page_size, usable_size, _ = _read_geometry(file)

        def read_page(number: int) -> bytes:
            file.seek((number - 1) * page_size)
            return file.read(usable_size)

        leaves = []
        for number in range(2, path.stat().st_size // page_size + 1):  # page 1 holds the schema
            file.seek((number - 1) * page_size)
            if file.read(1) == _TABLE_LEAF:
                page = read_page(number)
                with suppress(*_PARSE_ERRORS):
                    leaves.append((_read_cell_header(page, _list_cell_offsets(page)[0])[1], number))
        for _, number in sorted(leaves):
            page = read_page(number)
            for offset in _list_cell_offsets(page):
                try:
                    payload_size, rowid, offset = _read_cell_header(page, offset)
                    local_size = _compute_local_size(payload_size, usable_size)
                    payload = bytearray(page[offset : offset + local_size])
                    link = page[offset + local_size : offset + local_size + 4]
                    while len(payload) < payload_size:
                        next_number = int.from_bytes(link, "big")
                        overflow = read_page(next_number) if next_number else b""
                        if len(overflow) <= len(link) or payload_size > path.stat().st_size:
                            raise EOFError
                        link = overflow[:4] if len(overflow) == usable_size else bytes(4)
                        payload += overflow[4:]
                    values = _parse_values(bytes(payload[:payload_size]))
                except _PARSE_ERRORS:
                    continue
                yield rowid, values


def _read_geometry(file: BinaryIO) -> tuple[int, int, int]:
    """Return the page size, the usable bytes of a page, and the declared page count."""
    page_size, reserved_size, page_count = struct.unpack(">16xH2xB7xI", file.read(32))
    page_size = 65536 if page_size == 1 else page_size
    return page_size, page_size - reserved_size, page_count


def _list_cell_offsets(page: bytes) -> tuple[int, ...]:
    return struct.unpack_from(f">{int.from_bytes(page[3:5], 'big')}H", page, _LEAF_HEADER_SIZE)


def _read_cell_header(page: bytes, offset: int) -> tuple[int, int, int]:
    """Return the payload size, the rowid and the payload's offset."""
    payload_size, offset = _read_varint(page, offset)
    return payload_size, *_read_varint(page, offset)


def _compute_local_size(payload_size: int, usable_size: int) -> int:
    """Return how many bytes of a payload are in the leaf, and not in overflow pages."""
    max_size, min_size = usable_size - 35, (usable_size - 12) * 32 // 255 - 23
    if payload_size <= max_size:
        return payload_size
    size = min_size + (payload_size - min_size) % (usable_size - 4)
    return size if size <= max_size else min_size


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    value = 0
    for index in range(offset, offset + 8):
        value = value << 7 | data[index] & 0x7F
        if data[index] < 0x80:
            return value, index + 1
    return value << 8 | data[offset + 8], offset + 9


def _parse_values(payload: bytes) -> list[Any]:
    """Parse a record. A bag has no floating-point column, so such a value is returned as its bits."""
    header_size, offset = _read_varint(payload, 0)
    values: list[Any] = []
    end = header_size
    while offset < header_size:
        serial_type, offset = _read_varint(payload, offset)
        is_number = serial_type < _FIRST_BLOB_TYPE
        start = end
        end += _NUMBER_SIZES[serial_type] if is_number else (serial_type - _FIRST_BLOB_TYPE) // 2
        data = payload[start:end]
        if not is_number:
            values.append(data.decode() if serial_type % 2 else data)
        elif data:
            values.append(int.from_bytes(data, "big", signed=True))
        else:
            values.append({0: None, 8: 0, 9: 1}.get(serial_type))
    if end != len(payload):
        raise ValueError(f"the record has {len(payload)} bytes but declares {end}")
    return values
