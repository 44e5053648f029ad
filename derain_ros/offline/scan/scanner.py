"""Scan one recording, and many of them in worker processes or on a cluster."""

import math
from collections import defaultdict
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial

import cv2

from derain_ros.inference.clock import MAX_GAP_S
from derain_ros.inference.result import Result
from derain_ros.inference.stream import Stream
from derain_ros.offline.inputs import InputFile, InputKind
from derain_ros.offline.options import JobOptions
from derain_ros.offline.recordings import iterate_frames
from derain_ros.offline.runners import run_in_processes, run_on_cluster
from derain_ros.offline.scan.intervals import Interval, Sample, build_intervals, get_typical_step
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.errors import SettingsError, summarize_exception

THUMBNAIL_SIDE = 320


@dataclass(frozen=True)
class ScanOptions:
    """Picklable, so that it can be sent to a worker."""

    job: JobOptions
    interval_s: float
    with_thumbnails: bool = False


@dataclass
class RecordingScan:
    """With an `error`, `cameras` holds what was scanned before it."""

    path: str
    duration_s: float = 0.0
    sample_count: int = 0
    cameras: dict[str, list[Interval]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    error: str = ""


def scan_recordings(
    recordings: Sequence[InputFile],
    options: ScanOptions,
    process_count: int = 1,
    scheduler: str | None = None,
) -> Generator[RecordingScan, None, None]:
    """Yield each recording's scan, in completion order."""
    scan = partial(scan_recording, options=options)
    if scheduler:
        yield from run_on_cluster(scan, recordings, _make_failure, scheduler)
    elif process_count > 1:
        yield from run_in_processes(scan, recordings, _make_failure, process_count)
    else:
        yield from map(scan, recordings)


def scan_recording(recording: InputFile, options: ScanOptions) -> RecordingScan:
    """An error in this recording is returned in the scan. Only an invalid model or setting raises one."""
    if recording.kind is None:
        return _make_failure(recording, recording.error)
    options.job.processor.load()
    scan = RecordingScan(str(recording.path))
    samplers: defaultdict[str, _CameraSampler] = defaultdict(partial(_CameraSampler, options.with_thumbnails))
    is_continuous = recording.kind is not InputKind.IMAGE
    streams: dict[str, Stream] = {}
    try:
        with ExitStack() as stack:
            frames = iterate_frames(
                recording.path, options.interval_s, scan.warnings, options.job.stream_settings.bit_depth
            )
            for camera, time_s, rgb in stack.enter_context(closing(frames)):
                if camera not in streams:
                    streams[camera] = stack.enter_context(options.job.open_stream(mode="monitor"))
                stream = streams[camera]
                result = stream.process(rgb, time_s) if is_continuous else stream.process_single(rgb)
                samplers[camera].add_result(time_s, result)
    except SettingsError:
        raise
    except Exception as error:  # parsers fail on damaged files with exceptions that share no base class
        scan.error = getattr(error, "strerror", None) or summarize_exception(error)

    for sampler in samplers.values():
        step_s = get_typical_step(sampler.samples)
        remainder_s = step_s / 2 if is_continuous else step_s or 1.0
        scan.duration_s = max(scan.duration_s, sampler.samples[-1].time_s + remainder_s)
        scan.sample_count += len(sampler.samples)
    if recording.kind is InputKind.VIDEO and samplers and not scan.error:
        declared_s = _read_video_duration(recording)
        if abs(declared_s - scan.duration_s) <= options.interval_s:
            scan.duration_s = declared_s
    for camera, sampler in sorted(samplers.items()):
        scan.cameras[camera] = build_intervals(sampler.samples, scan.duration_s, is_continuous=is_continuous)
    return scan


class _CameraSampler:
    """Collects one camera's samples, and keeps a thumbnail of the peak of each run of one state."""

    def __init__(self, with_thumbnails: bool) -> None:
        self.samples: list[Sample] = []
        self._with_thumbnails = with_thumbnails
        self._peak: Sample | None = None

    def add_result(self, time_s: float, result: Result) -> None:
        previous = self.samples[-1] if self.samples else Sample(-math.inf, "", 0.0)
        sample = Sample(
            max(time_s, previous.time_s), result.lens_state, result.coverage, result.report.detection_delay_s
        )
        self.samples.append(sample)
        if sample.state != previous.state or time_s - previous.time_s > MAX_GAP_S:
            self._peak = None
        if not self._with_thumbnails or sample.state == "clear":
            return
        if self._peak is None or sample.coverage > self._peak.coverage:
            if self._peak:
                self._peak.thumbnail = b""
            self._peak, sample.thumbnail = sample, _encode_thumbnail(result.image)


def _encode_thumbnail(rgb: Pixels) -> bytes:
    scale = min(1, THUMBNAIL_SIDE / max(rgb.shape[:2]))
    size = [max(1, round(side * scale)) for side in rgb.shape[1::-1]]
    bgr = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)[..., ::-1]
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()


def _read_video_duration(recording: InputFile) -> float:
    from derain_ros.imaging.video import VideoReader  # importing PyAV is slow, and bags may not need it

    with VideoReader(recording.path) as reader:
        return (reader.container.duration or 0) / 1e6


def _make_failure(recording: InputFile, message: str) -> RecordingScan:
    return RecordingScan(str(recording.path), error=message)
