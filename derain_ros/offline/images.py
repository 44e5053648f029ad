"""Deraining a still image."""

import shutil
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from derain_ros.imaging.bit_depth import convert_to_rgb8
from derain_ros.imaging.io import ImageFile, get_image_format, read_image, write_image
from derain_ros.inference.settings import StreamSettings
from derain_ros.inference.stream import Stream
from derain_ros.offline.compare import render_comparison
from derain_ros.offline.options import JobOptions, StreamFactory
from derain_ros.offline.provenance import get_file_digest
from derain_ros.offline.summary import JobResult, is_wet_frame


def derain_image(source: Path, target: Path, options: JobOptions, job_result: JobResult) -> None:
    """An unchanged image is copied byte for byte, unless `target` names another format."""
    image = read_image(source)
    bit_depth = options.stream_settings.bit_depth or image.declared_bit_depth
    pixels = convert_to_rgb8(image.pixels, bit_depth=bit_depth) if options.compare else image.pixels
    settings = options.stream_settings.replace(bit_depth=bit_depth)
    stream = _get_shared_stream(
        options.processor.load(), settings, get_file_digest(settings.ignore_mask_path)
    )
    result = stream.process_single(pixels)
    if options.compare:
        write_image(target, ImageFile(render_comparison(pixels, result)))
    elif not result.changed and (source.suffix == target.suffix or get_image_format(target) == image.format):
        shutil.copyfile(source, target)
    elif omitted := write_image(target, replace(image, pixels=result.image)):
        job_result.warnings.append(f"left out, because {target.suffix} cannot hold it: {', '.join(omitted)}")
    job_result.count_frame(is_wet_frame(result.changed, result.lens_state, options.stream_settings.mode))


@lru_cache(maxsize=1)
def _get_shared_stream(open_stream: StreamFactory, settings: StreamSettings, _mask_digest: str) -> Stream:
    """`process_single` keeps no state, so images share one stream, which reads the ignore mask once."""
    return open_stream(settings)
