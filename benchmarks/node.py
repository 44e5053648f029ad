"""The node from publisher to subscriber over real DDS: python -m benchmarks.node [--baseline CHECKOUT]

The cameras and the consumers are one more Python process on the same cores.
"""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import cv2
import numpy as np
import onnx
import psutil

from benchmarks.frames import render_dry_frame, render_wet_frame
from benchmarks.load_camera import LoadCamera
from benchmarks.timing import print_table, summarize_durations
from derain_ros.messages.encoder import encode_image
from derain_ros.messages.types import Fields
from derain_ros.testing import harness
from derain_ros.testing.camera_simulator import CameraSimulator, stream_clips
from derain_ros.utils.arrays import Pixels

ENCODINGS = ("rgb8", "bgr8", "yuyv", "bayer_rggb8", "jpeg")
HD, FULL_HD = (1280, 720), (1920, 1080)
# Wet cameras, dry cameras, encoding, frame size, Hz.
STREAM_CASES = [
    (1, 5, "rgb8", HD, 15),
    (1, 5, "rgb8", HD, 30),
    (1, 5, "jpeg", HD, 15),
    *((1, 0, encoding, HD, 30) for encoding in ("rgb8", "bayer_rggb8", "jpeg")),
    (0, 1, "rgb8", HD, 30),
    (1, 0, "rgb8", FULL_HD, 30),
    (4, 0, "rgb8", HD, 30),
]
STREAM_COLUMNS = ["Wet + dry cameras", "Input", "Hz", "Published", "Passed through"]
STREAM_COLUMNS += ["Median ms", "p99 ms", "Node's CPU, % of a core"]
OVERHEAD_FRAME_COUNT = 100
OVERHEAD_LEGEND = """
For each wet frame, with a model that only copies it: the median round trip, the node's CPU time, and what the
node adds by its own diagnostics (latency_median_ms less inference_median_ms)."""
# Contract 1, so that every release runs it. It marks each frame as changed, and computes almost nothing.
NULL_MODEL = """
<ir_version: 8, opset_import: ["" : 17], metadata_props: ["derain.contract": "1", "derain.multiple": "4"]>
null (uint8[1, height, width, 3] frame) => (uint8[1, height, width, 3] image, uint8[1, rows, columns] mask)
<int64[3] starts = {0, 0, 0}, int64[3] ends = {99999, 99999, 1}, int64[3] axes = {1, 2, 3},
 int64[3] steps = {4, 4, 1}, int64[1] channel_axis = {3}>
{
    image = Identity(frame)
    samples = Slice(frame, starts, ends, axes, steps)
    mask = Squeeze(samples, channel_axis)
}
"""


def encode_as_camera(rgb: Pixels, encoding: str) -> Fields:
    if encoding == "jpeg":
        return {"format": "jpeg", "data": cv2.imencode(".jpg", rgb[..., ::-1])[1].ravel()}
    pixels = rgb[..., ::-1] if encoding == "bgr8" else rgb
    if encoding == "yuyv":
        luma, red, blue = cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb))
        chroma = np.dstack([blue[:, ::2], red[:, ::2]]).reshape(luma.shape)
        pixels = np.dstack([cv2.convertScaleAbs(luma, alpha=219 / 255, beta=16), chroma])
    elif encoding == "bayer_rggb8":
        rows, columns = np.indices(rgb.shape[:2])
        pixels = rgb[rows, columns, rows % 2 + columns % 2]
    return encode_image(pixels, encoding)


def make_clip(rgb: Pixels, encoding: str, frame_count: int) -> list[Fields]:
    """Cycle through three exposures, so that the camera is not reported as frozen."""
    frames = [encode_as_camera(cv2.convertScaleAbs(rgb, beta=offset), encoding) for offset in range(3)]
    return [frames[index % len(frames)] for index in range(frame_count)]


def get_topic(camera_name: str, encoding: str) -> str:
    return f"/{camera_name}/image_raw{'/compressed' if encoding == 'jpeg' else ''}"


def get_cpu_seconds(node: harness.NodeProcess) -> float:
    return sum(psutil.Process(node.process.pid).cpu_times()[:2])


def measure_streams(model_path: str, duration_s: int, case_count: int) -> Iterator[list[object]]:
    for wet_count, dry_count, encoding, size, rate in STREAM_CASES[:case_count]:
        clips = [make_clip(render_wet_frame(*size), encoding, duration_s * rate)] * wet_count
        clips += [make_clip(render_dry_frame(*size), encoding, duration_s * rate)] * dry_count
        topics = [get_topic(f"camera{index}", encoding) for index in range(len(clips))]
        parameters = {"input_topics": topics, "model_path": model_path}
        with harness.run_node(parameters) as (client, node), ExitStack() as stack:
            cameras = [stack.enter_context(closing(LoadCamera(client, topic, rate=rate))) for topic in topics]
            for camera, clip in zip(cameras, clips, strict=True):
                camera.wait_until_ready(clip[0])
            stream_clips({camera: clip[:rate] for camera, clip in zip(cameras, clips, strict=True)}, rate)
            cpu_start = get_cpu_seconds(node)
            stream_clips(dict(zip(cameras, clips, strict=True)), rate)
            cpu_seconds = get_cpu_seconds(node) - cpu_start
        latencies = [latency for camera in cameras for latency in camera.latencies]
        yield [
            f"{wet_count} + {dry_count}",
            f"{size[0]}×{size[1]} {encoding}",
            rate,
            f"{len(latencies)} of {sum(map(len, clips))}",
            sum(int(np.isnan(camera.coverages).sum()) for camera in cameras),
            *summarize_durations(latencies),
            round(100 * cpu_seconds / duration_s),
        ]


def measure_overhead(checkouts: list[Path]) -> Iterator[list[object]]:
    """Run one node for each checkout at once, and send them frames in alternation, one at a time."""
    with ExitStack() as stack:
        model_path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "null.onnx"
        onnx.save(onnx.parser.parse_model(NULL_MODEL), model_path)
        client = stack.enter_context(harness.connect_client())
        for encoding in ENCODINGS:
            clip = make_clip(render_wet_frame(*HD), encoding, OVERHEAD_FRAME_COUNT)
            with ExitStack() as processes:
                nodes = {}
                for index, checkout in enumerate(checkouts):
                    topic = get_topic(f"{encoding}_{index}", encoding)
                    parameters = {"input_topics": [topic], "model_path": model_path, "timeout_ms": 60_000}
                    node = harness.NodeProcess(parameters, env={"PYTHONPATH": str(checkout)}, cwd=checkout)
                    nodes[CameraSimulator(client, topic)] = processes.enter_context(node)
                client.monitored_processes = list(nodes.values())
                for camera in nodes:
                    camera.wait_until_ready(clip[0])
                cpu_starts = {camera: get_cpu_seconds(node) for camera, node in nodes.items()}
                for fields in clip:
                    for camera in nodes:
                        camera.send_and_wait(fields)
                cpu_ends = {camera: get_cpu_seconds(node) for camera, node in nodes.items()}
                row: list[object] = [encoding]
                for camera in nodes:
                    cpu_ms = 1000 * (cpu_ends[camera] - cpu_starts[camera]) / len(clip)
                    status = client.wait_for_status(camera.topic)
                    added_ms = float(status["latency_median_ms"]) - float(status["inference_median_ms"])
                    row += [summarize_durations(camera.latencies).median_ms, cpu_ms, added_ms]
            yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="", help="an ONNX file (default: the shipped model)")
    parser.add_argument("--baseline", type=Path, help="another checkout, whose overhead is measured too")
    parser.add_argument("--seconds", type=int, default=5, help="the duration of each stream")
    parser.add_argument("--rows", type=int, default=len(STREAM_CASES), help="how many streams to measure")
    parser.add_argument("--no-overhead", action="store_true", help="skip the second table")
    args = parser.parse_args()
    harness.isolate_dds_domain()
    print_table(STREAM_COLUMNS, measure_streams(args.model, args.seconds, args.rows))
    print("\nMedian and p99 run from the camera's publish call to the consumer's callback.")
    if not args.no_overhead:
        checkouts = {"This checkout": Path(__file__).parents[1]}
        checkouts |= {"Baseline": args.baseline.resolve()} if args.baseline else {}
        columns = [f"{name}: {figure} ms" for name in checkouts for figure in ("round trip", "CPU", "adds")]
        print_table(["1280×720 input", *columns], measure_overhead(list(checkouts.values())))
        print(OVERHEAD_LEGEND)


if __name__ == "__main__":
    main()
