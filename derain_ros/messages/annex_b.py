"""What can be read from an H.264 or H.265 packet in Annex B format without decoding it."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_START_CODE = re.compile(b"\0\0\1")
_MAX_HEADER_OFFSET = 4096
# An H.265 base layer's first header byte is even, so it cannot be taken for an H.264 SPS.
_SEQUENCE_HEADERS = {"h264": re.compile(b"\0\0\1[\x27\x47\x67]"), "hevc": re.compile(b"\0\0\1\x40\x01")}


class _UnitTypes(NamedTuple):
    shift: int
    mask: int
    parameter_sets: range
    slices: range
    keyframe_slices: range


_UNIT_TYPES = {
    "h264": _UnitTypes(0, 0x1F, range(7, 9), range(1, 6), range(5, 6)),
    "hevc": _UnitTypes(1, 0x3F, range(32, 35), range(32), range(16, 22)),
}


class PacketInfo(NamedTuple):
    has_slice: bool
    is_keyframe: bool  # decoding can start here, given the parameter sets
    parameter_sets: dict[int, bytes]  # by NAL unit type, with start codes


def is_video(message: Any) -> bool:
    """Whether the message is a video packet, which depends on the packets before it."""
    return hasattr(message, "format") and bytes(message.data[:4]).startswith((b"\0\0\1", b"\0\0\0\1"))


def detect_codec(data: Any) -> str | None:
    """Return "h264" or "hevc" for a packet that holds a sequence header, and None for any other."""
    head = data[:_MAX_HEADER_OFFSET]
    return next((codec for codec, pattern in _SEQUENCE_HEADERS.items() if pattern.search(head)), None)


def inspect_packet(data: Any, codec: str) -> PacketInfo:
    types = _UNIT_TYPES[codec]
    parameter_sets: dict[int, bytes] = {}
    for start in _find_units(data):
        unit_type = data[start] >> types.shift & types.mask
        if unit_type in types.slices:
            return PacketInfo(True, unit_type in types.keyframe_slices, parameter_sets)
        if unit_type in types.parameter_sets:
            following = _START_CODE.search(data, start)
            unit = b"\0\0\0\1" + bytes(data[start : following.start() if following else None]).rstrip(b"\0")
            parameter_sets[unit_type] = parameter_sets.get(unit_type, b"") + unit
    return PacketInfo(False, False, parameter_sets)


def starts_sequence(data: Any) -> bool:
    """Whether the packet is a keyframe with its parameter sets, so that no earlier packet is needed."""
    codec = detect_codec(data)
    return bool(codec and inspect_packet(data, codec).is_keyframe)


def has_only_headers(data: Any) -> bool:
    """Whether the packet holds parameter sets and no frame."""
    codec = detect_codec(data)
    return bool(codec and not inspect_packet(data, codec).has_slice)


def _find_units(data: Any) -> Iterator[int]:
    return (match.end() for match in _START_CODE.finditer(data) if match.end() < len(data))
