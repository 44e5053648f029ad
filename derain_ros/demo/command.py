"""Send a rainy drive through the real node over DDS, and write a before-and-after animation.

The drive is rendered, unless you give a video of your own.
"""

import argparse
from pathlib import Path

from derain_ros.ros.parameters import PARAMETERS
from derain_ros.utils.errors import DerainError

DEFAULT_DROP_KINDS = ("blurred", "windscreen")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("video", nargs="?", type=Path, metavar="VIDEO", help="a clip; its start is used")
    parser.add_argument("-o", "--output", type=Path, default=Path("demo-output"), help="default: %(default)s")
    parser.add_argument("--frames", type=int, default=60, help="how many to send (default: %(default)s)")
    parser.add_argument("--add-rain", action="store_true", help="put rendered drops on VIDEO")
    parser.add_argument(
        "--drops", metavar="KIND,...", help=f"kinds of drop (default: {','.join(DEFAULT_DROP_KINDS)})"
    )
    parser.add_argument("--model", type=Path, help="an ONNX file (default: the shipped model)")
    parser.add_argument("--backend", default="auto", choices=PARAMETERS["backend"].choices)


def run(args: argparse.Namespace) -> int:
    from derain_ros.ros.dds_profile import import_rclpy

    import_rclpy()
    from derain_ros.demo import animation, clips, round_trip

    if not 1 <= args.frames <= clips.MAX_FRAME_COUNT:
        raise DerainError(
            f"--frames is {args.frames}; give 1 to {clips.MAX_FRAME_COUNT}, or use `derain run`"
        )
    clip = clips.read_clip(args.video, args.frames) if args.video else clips.render_clip(args.frames)
    adds_drops = args.add_rain or args.drops or not args.video
    kinds = args.drops.split(",") if args.drops else DEFAULT_DROP_KINDS
    wet_frames = clips.add_lens_drops(clip.frames, kinds) if adds_drops else clip.frames
    args.output.mkdir(parents=True, exist_ok=True)
    height, width = clip.frames[0].shape[:2]
    print(f"Sending {len(clip.frames)} frames of {width}×{height} through derain_node over DDS", flush=True)
    parameters = {"model_path": args.model or "", "backend": args.backend}
    report = round_trip.measure_round_trip(wet_frames, clip.rate_hz, parameters)

    latency = f"{report.median_latency_ms:.1f} ms median, {report.p99_latency_ms:.1f} ms 99th percentile"
    print(f"  backend     {report.backend}")
    print(f"  frame rate  {report.output_rate_hz:.1f} Hz out, of {clip.rate_hz:.1f} Hz in")
    print(f"  latency     {latency}, round trip")
    print(f"  rain        {report.coverage:.0%} of the frame")
    if adds_drops:
        before, after = (
            clips.compute_mean_psnr(each, clip.frames) for each in (wet_frames, report.derained_frames)
        )
        print(f"  PSNR        {before:.1f} dB before, {after:.1f} dB after (RGB, against the dry frames)")
    elif all((old == new).all() for old, new in zip(wet_frames, report.derained_frames, strict=True)):
        print("  The lens is dry, so no pixel was changed; --add-rain puts drops on it.")
    for path in animation.write_animation(args.output, wet_frames, report.derained_frames, clip.rate_hz):
        print(f"Wrote {path}")
    return 0
