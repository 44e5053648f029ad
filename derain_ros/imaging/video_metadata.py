"""Carrying a video stream's properties over to its encoder: color, HDR10, interlacing, rotation and tags."""

import struct
from typing import Any

import av
from av.sidedata.sidedata import Type

_X264_BANNER = b"x264 - core"
_PROGRESSIVE = 1  # AVFieldOrder; 0 is unknown
_INTERLACED_CODECS = ("libx264", "mpeg4")
_PARAMETER_OPTIONS = {"libx264": "x264-params", "libx265": "x265-params"}
_UNENCODABLE_SIDE_DATA = {
    "DYNAMIC_HDR_PLUS": "HDR10+ metadata",
    "DYNAMIC_HDR_VIVID": "HDR Vivid metadata",
    "DOVI_RPU_BUFFER": "Dolby Vision metadata",
    "AMBIENT_VIEWING_ENVIRONMENT": "ambient viewing metadata",
    "SPHERICAL": "spherical projection",
    "ICC_PROFILE": "ICC profile",
}


def get_encoder_options(
    first_frame: av.VideoFrame, codec: str, base_options: dict[str, str]
) -> tuple[dict[str, str], list[str]]:
    """Return the options that keep the properties of `first_frame`, and the names of those that none can."""
    entries = {each.name: first_frame.side_data.get(each) for each in Type}
    side_data = {name: bytes(entry) for name, entry in entries.items() if entry is not None}
    options = {}
    omitted = [name for key, name in _UNENCODABLE_SIDE_DATA.items() if key in side_data]
    if hdr_parameters := _format_hdr_parameters(side_data, codec):
        if key := _PARAMETER_OPTIONS.get(codec):
            options[key] = ":".join(filter(None, [base_options.get(key), *hdr_parameters]))
        else:
            omitted.append("HDR10 metadata")
    # Cameras put telemetry in user data. An old x264's banner would enable a decoder's workarounds.
    user_data = side_data.get("SEI_UNREGISTERED", b"")
    if codec == "libx264" and _X264_BANNER not in user_data:
        options["udu_sei"] = "1"
    elif user_data and not any(name in user_data for name in (b"x264", b"x265")):
        omitted.append("SEI user data")
    if first_frame.interlaced_frame and codec != "ffv1":
        if codec in _INTERLACED_CODECS and first_frame.height % 4 == 0:
            options["flags"] = "+ildct+ilme"
        else:
            omitted.append("interlace flag")
    return options, omitted


def copy_stream_properties(source: Any, first_frame: av.VideoFrame, target: Any) -> None:
    """Configure the output stream `target` before its encoder opens."""
    context = target.codec_context
    context.color_primaries, context.color_trc = first_frame.color_primaries, first_frame.color_trc
    if source.sample_aspect_ratio:
        context.sample_aspect_ratio = source.sample_aspect_ratio
    # PyAV 17, the last for Python 3.10, has no field_order; the frames still carry their own flags.
    if first_frame.interlaced_frame and getattr(source.codec_context, "field_order", 0) > _PROGRESSIVE:
        context.field_order = source.codec_context.field_order
    if (matrix := first_frame.side_data.get("DISPLAYMATRIX")) is not None:
        target.set_display_matrix(struct.unpack("9i", bytes(matrix)))


def _format_hdr_parameters(side_data: dict[str, bytes], codec: str) -> list[str]:
    """AVMasteringDisplayMetadata and AVContentLightMetadata, in the syntax of x264 or x265."""
    parameters = []
    if display := side_data.get("MASTERING_DISPLAY_METADATA"):
        integers = struct.unpack_from("20i", display)
        values = [top / (bottom or 1) for top, bottom in zip(integers[::2], integers[1::2], strict=True)]
        red, green, blue, white = (
            f"({round(values[index] * 50000)},{round(values[index + 1] * 50000)})" for index in range(0, 8, 2)
        )
        luminance = f"({round(values[9] * 10000)},{round(values[8] * 10000)})"
        name = "master-display" if codec == "libx265" else "mastering-display"
        parameters.append(f"{name}=G{green}B{blue}R{red}WP{white}L{luminance}")
    if light := side_data.get("CONTENT_LIGHT_LEVEL"):
        max_content, max_average = struct.unpack_from("2I", light)
        parameters.append(f"{'max-cll' if codec == 'libx265' else 'cll'}={max_content},{max_average}")
    return parameters
