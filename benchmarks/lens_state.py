"""A stream's lens states with default settings: on dry clips, on a wet one, and under rendered drops and mud.

python -m benchmarks.lens_state --dry DRY_VIDEO... --wet WET_VIDEO
"""

import argparse
import math
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice, takewhile
from pathlib import Path

import cv2
import numpy as np

from benchmarks.frames import render_dry_frame, render_wet_frame
from benchmarks.timing import print_table
from derain_ros import Derainer, Result
from derain_ros.imaging.io import write_rgb
from derain_ros.imaging.video import iterate_video_frames
from derain_ros.synthetic import add_drops, add_mud
from derain_ros.utils.arrays import Pixels

Clip = Sequence[tuple[float, Pixels]]
Row = list[object]

AMOUNTS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4)
CLIP_S = 4.0
SHOWER_S = (0.3, 1.7)  # the rest of the clip shows the recovery after a wipe
WET_SAMPLE_INTERVAL_S = 0.2
COST_RATE = 15


def describe_states(states: Iterable[str]) -> str:
    values, counts = np.unique(list(states), return_counts=True)
    return ", ".join(f"{count} {value}" for value, count in zip(values, counts, strict=True))


def measure_dry_clips(derainer: Derainer, paths: Sequence[Path]) -> Iterator[Row]:
    for path in paths:
        stream = derainer.open_stream()
        results = (stream.process(rgb, time_s) for time_s, rgb in iterate_video_frames(path))
        states, changes = zip(*((result.lens_state, result.changed) for result in results), strict=True)
        yield [path.name, describe_states(states), sum(changes)]


def mask_to_circle(rgb: Pixels) -> Pixels:
    height, width = rgb.shape[:2]
    return rgb * cv2.circle(
        np.zeros((height, width, 1), np.uint8), (width // 2, height // 2), height // 2, (1,), -1
    )


def measure_wet_clip(derainer: Derainer, path: Path, directory: Path) -> Iterator[Row]:
    write_rgb(directory / "mask.png", np.repeat(np.array([0, 0, 255], np.uint8), 9).reshape(3, 3, 3))
    variants: dict[str, tuple[Callable[[Pixels], Pixels], Path | str]] = {
        "As recorded": (np.asarray, ""),
        "In a black frame": (lambda rgb: np.pad(rgb, [(80, 80), (80, 80), (0, 0)]), ""),
        "In a black circle": (mask_to_circle, ""),
        "Lower third ignored": (np.asarray, directory / "mask.png"),
    }
    clip = list(iterate_video_frames(path, WET_SAMPLE_INTERVAL_S))
    for name, (transform, mask_path) in variants.items():
        stream = derainer.open_stream(mode="monitor", ignore_mask_path=mask_path)
        reports = [stream.process(transform(rgb), time_s).report for time_s, rgb in clip]
        coverage = np.mean([report.coverage for report in reports])
        yield [name, describe_states(report.lens_state for report in reports), f"{coverage:.3f}"]


def play_shower(
    derainer: Derainer, clip: Clip, render: Callable[..., tuple[Pixels, Pixels]], amount: float, seed: int
) -> tuple[list[tuple[float, Result]], Pixels]:
    """Return each frame's time and result, and the rendered opacity."""
    stream, results = derainer.open_stream(), []
    for time_s, rgb in clip:
        if SHOWER_S[0] <= time_s < SHOWER_S[1]:
            rgb, opacity = render(rgb, np.random.default_rng(seed), amount)
        results.append((time_s, stream.process(rgb, time_s)))
    return results, opacity


def measure_showers(derainer: Derainer, clips: Sequence[Clip]) -> Iterator[Row]:
    for amount in AMOUNTS:
        truths, coverages, delays, recoveries, switch_counts = [], [], [], [], []
        for seed, clip in enumerate(clips):
            results, opacity = play_shower(derainer, clip, add_drops, amount, seed)
            shower = [(time_s, result) for time_s, result in results if SHOWER_S[0] <= time_s < SHOWER_S[1]]
            wet_times = [time_s for time_s, result in results if result.lens_state != "clear"]
            truths.append(opacity.mean() / 255)
            coverages.append(shower[-1][1].coverage)
            delays.append(min(wet_times, default=math.inf) - shower[0][0])
            recoveries.append(max(wet_times, default=0) - shower[-1][0])
            switch_counts.append(len(list(groupby(result.changed for _, result in shower))) - 1)
        error = np.abs(np.subtract(coverages, truths)).mean()
        yield [
            f"{amount:.0%}",
            *(f"{value:.3f}" for value in (np.mean(truths), np.mean(coverages), error)),
            f"{np.isfinite(delays).sum()} of {len(clips)}",
            f"{max(filter(math.isfinite, delays), default=math.nan):.2f}",
            max(switch_counts),
            f"{max(recoveries):.2f}",
        ]


def measure_mud(derainer: Derainer, clips: Sequence[Clip]) -> Iterator[Row]:
    for amount in (0.15, 0.3, 0.6):
        blocked_count = 0
        for seed, clip in enumerate(clips):
            shower = [frame for frame in clip if frame[0] < SHOWER_S[1]]
            blocked_count += (
                play_shower(derainer, shower, add_mud, amount, seed)[0][-1][1].lens_state == "blocked"
            )
        yield [f"{amount:.0%}", f"{blocked_count} of {len(clips)}"]


def measure_cpu_ms(derainer: Derainer, rgb: Pixels) -> float:
    """Return the CPU time for each frame, over all threads."""
    stream, frame_count = derainer.open_stream(), 4 * COST_RATE
    stream.prepare(*rgb.shape[:2])
    start = time.process_time()
    for index in range(frame_count):
        stream.process(rgb, index / COST_RATE)
    return (time.process_time() - start) / frame_count * 1000


def read_clip(path: Path) -> Clip:
    """Return every second frame of the first CLIP_S seconds."""
    return list(islice(takewhile(lambda frame: frame[0] < CLIP_S, iterate_video_frames(path)), 0, None, 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dry", nargs="+", type=Path, required=True, help="dry videos of at least 4 s")
    parser.add_argument("--wet", type=Path, help="a video that is wet throughout")
    parser.add_argument("--model")
    parser.add_argument("--threads", type=int, default=0)
    args = parser.parse_args()
    derainer = Derainer(args.model, threads=args.threads)

    print_table(["Dry clip", "Frames", "Changed"], measure_dry_clips(derainer, args.dry))
    if args.wet:
        with tempfile.TemporaryDirectory() as directory:
            rows = measure_wet_clip(derainer, args.wet, Path(directory))
            print_table(["Wet clip", "Sampled frames", "Mean coverage"], rows)
    clips = [read_clip(path) for path in args.dry]
    header = ["Drops", "Mean opacity", "Coverage", "Mean error", "Detected"]
    header += ["Longest delay, s", "Most switches", "Longest time to clear, s"]
    print_table(header, measure_showers(derainer, clips))
    print_table(["Mud", "Reported as blocked"], measure_mud(derainer, clips))
    dry_ms, wet_ms = (
        measure_cpu_ms(derainer, render(1280, 720)) for render in (render_dry_frame, render_wet_frame)
    )
    header = [f"720p at {COST_RATE} Hz, CPU ms for each frame: dry", "Wet", "Ratio"]
    print_table(header, [[dry_ms, wet_ms, f"{dry_ms / wet_ms:.2f}"]])


if __name__ == "__main__":
    main()
