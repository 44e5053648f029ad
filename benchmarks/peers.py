"""`Derainer()` on a wet 720p frame, beside what a user could run instead."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.frames import render_wet_frame
from benchmarks.pix2pix import Baseline
from benchmarks.timing import print_table, sample_durations, summarize_durations
from derain_ros import Derainer
from derain_ros.imaging.limits import MAX_SIDE
from derain_ros.inference.backends.openvino import import_openvino
from derain_ros.inference.geometry import Geometry
from derain_ros.utils.arrays import Pixels

ROUND_COUNT = 3  # the rounds interleave the candidates, so that a drift in CPU speed affects all alike
ROUND_DURATION_S = 1.5
# Every version of derain_ros is timed by this program, in a new process with its checkout on the path.
DERAINER_PROGRAM = """
import sys, time, numpy, derain_ros
frame, derainer, durations = numpy.load(sys.argv[1]), derain_ros.Derainer(sys.argv[3] or None), []
assert not numpy.array_equal(derainer(frame), frame), "the model finds no rain in the benchmark's frame"
while len(durations) < 3 or sum(durations) < float(sys.argv[2]):
    start = time.perf_counter()
    derainer(frame)
    durations.append(time.perf_counter() - start)
print(*durations)
"""

Sampler = Callable[[float], list[float]]  # runs for this many seconds, and returns each call's duration


def sample_checkout(
    checkout: Path, model_path: Path | None, frame_path: Path, duration_s: float
) -> list[float]:
    arguments = [str(frame_path), str(duration_s), str(model_path.resolve() if model_path else "")]
    output = subprocess.check_output([sys.executable, "-c", DERAINER_PROGRAM, *arguments], cwd=checkout)
    return list(map(float, output.split()))


def create_samplers(
    args: argparse.Namespace, frame: Pixels, directory: Path
) -> Iterator[tuple[str, Sampler]]:
    frame_path = directory / "frame.npy"
    np.save(frame_path, frame)
    derainer = Derainer(args.model)
    name = f"derain_ros, {derainer.backend} {derainer.precision}"
    yield name, partial(sample_checkout, Path(__file__).parents[1], args.model, frame_path)
    if args.release:
        if not (args.release / "derain_ros").is_dir():
            sys.exit(f"{args.release} is not a checkout of derain_ros")
        yield f"derain_ros, {args.release.name}", partial(sample_checkout, args.release, None, frame_path)

    onnxruntime = Derainer(args.model, "onnxruntime")
    yield "derain_ros, onnxruntime fp32", partial(sample_durations, partial(onnxruntime, frame))

    baseline = Baseline()
    compiled = Derainer(baseline.export(directory / "unet.onnx"))
    name = f"pix2pix unet_256, {compiled.backend} {compiled.precision}"
    yield name, partial(sample_durations, partial(compiled.open_session().run, frame))
    yield "pix2pix unet_256, eager PyTorch", partial(sample_durations, baseline.make_eager_call(frame))

    for path in args.others:
        padded = Geometry(frame.shape[0], frame.shape[1], 32, MAX_SIDE).preprocess_frame(frame)
        batch = np.ascontiguousarray(padded[None].transpose(0, 3, 1, 2), np.float32) / 255
        core = import_openvino().Core()
        graph = core.read_model(path)
        graph.reshape(list(batch.shape))
        yield (
            f"{path.stem}, openvino",
            partial(sample_durations, partial(core.compile_model(graph, "CPU"), batch)),
        )


def plot_latencies(rows: list[tuple[str, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    names, times = zip(*sorted(rows, key=lambda row: -row[1]), strict=True)
    figure = Figure((7.5, 0.9 + 0.4 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(names, times, color=["#9aa5b1"] * (len(rows) - 1) + ["#1f77b4"])
    axes.bar_label(bars, [f"{time:.0f} ms" for time in times], padding=3)
    axes.set(xlabel="milliseconds for a wet 1280×720 frame (median)", xlim=(0, 1.15 * max(times)))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("others", nargs="*", type=Path, help="more ONNX models, with one 1×3×H×W float input")
    parser.add_argument("--plot", type=Path, help="also draw the result to this file")
    parser.add_argument("--model", type=Path, help="an ONNX generator (default: the shipped one)")
    parser.add_argument("--release", type=Path, help="also time the version of derain_ros in this checkout")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        os.environ["XDG_CACHE_HOME"] = directory  # the compiled baseline takes 200 MB
        samplers = dict(create_samplers(args, render_wet_frame(1280, 720), Path(directory)))
        durations: dict[str, list[float]] = {name: [] for name in samplers}
        for _ in range(ROUND_COUNT):
            for name, sampler in samplers.items():
                durations[name] += sampler(ROUND_DURATION_S)
    timings = [(name, summarize_durations(samples)) for name, samples in durations.items()]
    reference_ms = timings[0][1].median_ms
    rows = ((name, *timing, f"{timing.median_ms / reference_ms:.2f}") for name, timing in timings)
    print_table(["1280×720, wet", "Median ms", "99th percentile ms", "Relative latency"], rows)
    if args.plot:
        plot_latencies([(name, timing.median_ms) for name, timing in timings], args.plot)


if __name__ == "__main__":
    main()
