"""The TensorRT backend beside pix2pix on the same GPU, from a frame in host memory to one in host memory."""

import argparse
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.frames import render_wet_frame
from benchmarks.timing import print_table, sample_durations, summarize_durations
from derain_ros import Derainer
from derain_ros.inference.backends.tensorrt import TensorRTBackend
from derain_ros.model import ENCODER_OUTPUTS, IMAGE, MASK, PRESENCE, RAIN
from derain_ros.utils.arrays import Pixels

SIZES = ((1280, 720), (1920, 1080))
CAMERA_COUNT = 6
WET_OUTPUTS = (IMAGE, MASK, RAIN, PRESENCE)

Row = list[object]


def measure_cameras(name: str, frame: Pixels, calls: list[Callable[[], object]], duration_s: float) -> Row:
    """Repeat each call on its own thread. The row has the slowest camera's latency and the total rate."""
    barrier = threading.Barrier(len(calls))

    def run_camera(call: Callable[[], object]) -> tuple[float, float, float]:
        try:
            for _ in range(5):  # concurrent calls allocate their execution contexts here
                barrier.wait()
                call()
            barrier.wait()
        except Exception:
            barrier.abort()
            raise
        durations = sample_durations(call, duration_s)
        return *summarize_durations(durations), len(durations) / sum(durations)

    with ThreadPoolExecutor(len(calls)) as pool:
        medians, p99s, rates = zip(*pool.map(run_camera, calls), strict=True)
    size = f"{frame.shape[1]}×{frame.shape[0]}"
    return [name, size, len(calls), f"{max(medians):.2f}", f"{max(p99s):.2f}", round(sum(rates))]


def measure_derainer(model_path: Path | None, frames: list[Pixels], duration_s: float) -> Iterator[Row]:
    with Derainer(model_path, "tensorrt") as derainer:
        name = f"derain_ros, TensorRT {derainer.precision}"
        for camera_count in (1, CAMERA_COUNT):
            for frame in frames:
                sessions = [derainer.open_session() for _ in range(camera_count)]
                calls = [partial(session.run, frame, outputs=WET_OUTPUTS) for session in sessions]
                yield measure_cameras(name, frame, list(calls), duration_s)
        encoder_call = partial(derainer.open_session().run, frames[0], outputs=ENCODER_OUTPUTS)
        yield measure_cameras(f"{name}, encoder only", frames[0], [encoder_call], duration_s)


def measure_pix2pix(frames: list[Pixels], duration_s: float) -> Iterator[Row]:
    from benchmarks.pix2pix import Baseline  # imports PyTorch

    baseline = Baseline()
    for frame in frames:
        call = baseline.make_eager_call(frame, "cuda")
        yield measure_cameras("pix2pix unet_256, eager PyTorch fp32", frame, [call], duration_s)
    with tempfile.TemporaryDirectory() as directory:
        derainer = Derainer(baseline.export(Path(directory, "unet.onnx")), "tensorrt")
    with derainer:
        for frame in frames:
            name = f"pix2pix unet_256, TensorRT {derainer.precision}"
            yield measure_cameras(name, frame, [partial(derainer.open_session().run, frame)], duration_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="an ONNX generator (default: the shipped one)")
    parser.add_argument("--duration", type=float, default=1.0, help="seconds for each row (default: 1)")
    args = parser.parse_args()
    frames = [render_wet_frame(*size) for size in SIZES]
    print(TensorRTBackend.probe())
    header = ["Model", "Frame", "Cameras", "Median ms", "99th percentile ms", "Total fps"]
    print_table(header, measure_derainer(args.model, frames, args.duration))
    print_table(header, measure_pix2pix(frames, args.duration))


if __name__ == "__main__":
    main()
