"""Building and reading small images and videos, and running `derain` in a subprocess."""

import subprocess
import sys
import time
from fractions import Fraction

import av
import numpy as np
import pytest

CODEC_OPTIONS = {"libx264": {"crf": "10"}, "libx265": {"crf": "10", "x265-params": "log-level=none"}}


def start_derain(*arguments, **options):
    command = [sys.executable, "-m", "derain_ros", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def wait_until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return value


def read_files(directory):
    """Every file below a directory, hidden ones too, except the records of the options."""
    paths = [path for path in directory.rglob("*") if path.is_file() and path.parent.name != ".derain"]
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def make_scene(height=48, width=64, shade=0, wet=True):
    """Color gradients. If `wet`, the toy model brightens the top left quarter; it changes nothing else."""
    rgb = np.empty((height, width, 3), np.uint8)
    rgb[..., 0] = 190
    rgb[..., 1] = np.linspace(60, 160, width) + shade % 40
    rgb[..., 2] = np.linspace(70, 170, height)[:, None]
    if wet:
        rgb[: height // 2, : width // 2, 0] = 60
    return rgb


def write_video(
    path,
    frames,
    times=None,
    codec="libx264",
    pix_fmt="yuv420p",
    audio_codec=None,
    configure=None,
    **open_options,
):
    """`times` are in milliseconds; `configure` may change the video stream before anything is written."""
    with av.open(str(path), "w", **open_options) as container:
        stream = container.add_stream(codec, rate=25, options=dict(CODEC_OPTIONS.get(codec, {})))
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = *frames[0].shape[:2], pix_fmt
        context.time_base = Fraction(1, 1000 if times else 25)
        audio = container.add_stream(audio_codec, rate=16000, layout="mono") if audio_codec else None
        if configure:
            configure(stream)
        for index, rgb in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(rgb).reformat(
                format=pix_fmt,
                dst_colorspace=1 if context.colorspace == 1 else 5,
                dst_color_range=context.color_range,
            )
            frame.pts, frame.time_base = times[index] if times else index, context.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            tone = av.AudioFrame.from_ndarray(np.sin(np.arange(8000, dtype="f4") / 5)[None], "fltp", "mono")
            tone.sample_rate, tone.pts = 16000, 0
            container.mux(audio.encode(tone) + audio.encode())
    return path


def make_clip(count=8, height=48, width=64):
    return [make_scene(height, width, 13 * index) for index in range(count)]


def to_rgb(frame):
    return frame.to_ndarray(format="rgb24")


def assert_derained(source, target):
    """Away from the wet quarter's edge, where subsampled chroma mixes both sides."""
    before, after = read_video(source), read_video(target)
    assert [frame.time for frame in after] == pytest.approx([frame.time for frame in before], abs=1e-3)
    for old, new in zip(before, after, strict=True):
        assert (new.width, new.height) == (old.width, old.height)
        change = to_rgb(new).astype(int) - to_rgb(old)
        assert change[:20, :28].mean(axis=(0, 1)) == pytest.approx([10, 10, 10], abs=3)
        assert change[28:].mean(axis=(0, 1)) == pytest.approx([0, 0, 0], abs=3)


def read_audio_packets(path):
    with av.open(str(path)) as container:
        return [(round(float(p.pts * p.time_base), 3), bytes(p)) for p in container.demux(audio=0) if p.size]


def read_video(path, index=0):
    with av.open(str(path)) as container:
        return list(container.decode(video=index))
