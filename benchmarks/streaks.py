"""The tables of docs/streaks.md: the streak methods beside the U-Net, and our OMP beside scikit-learn's."""

import argparse
import os
import time
import warnings
from pathlib import Path

import numpy as np

from benchmarks.timing import measure_latency, print_table
from derain_ros import Derainer
from derain_ros.classical import METHODS, dsc, processor
from derain_ros.classical.omp import Codes
from derain_ros.imaging.io import find_images, read_rgb
from derain_ros.synthetic import add_streaks
from derain_ros.synthetic.scene import render
from derain_ros.utils.arrays import Floats, Pixels
from derain_training.data.pairs import find_pairs
from derain_training.evaluation.method import DerainFunction
from derain_training.evaluation.metrics import compute_metrics

DATA = Path(os.environ.get("DERAIN_DATA", Path(__file__).parents[2] / "shared" / "data"))
ROWS = ("none", *METHODS, "unet")
ROAD_STRIDE = 6  # every sixth road frame gets streaks; all of them are scored dry

Pairs = list[tuple[Pixels, Pixels]]  # rainy, clean


def create_derain_function(method: str, model: Path | None) -> DerainFunction:
    if method == "none":
        return np.copy
    process = Derainer(model).process if method == "unet" else processor(method)
    return lambda rgb: process(rgb).image


def measure_quality(derain: DerainFunction, pairs: Pairs) -> list[str]:
    """Mean luma PSNR and SSIM, and the median time."""
    scores, seconds = [], []
    for rainy, ground_truth in pairs:
        start = time.perf_counter()
        image = derain(rainy)
        seconds.append(time.perf_counter() - start)
        scores.append(compute_metrics(ground_truth, image))
    psnr, ssim = (np.mean([entry[key] for entry in scores]) for key in ("psnr_y", "ssim_y"))
    return [f"{psnr:.2f}", f"{ssim:.3f}", f"{np.median(seconds) * 1000:.0f}"]


def measure_false_positives(derain: DerainFunction, frames: list[Pixels]) -> list[str]:
    """The number of bit-identical dry frames, and the worst luma PSNR of the rest."""
    changed = [
        compute_metrics(dry, out)["psnr_y"] for dry in frames if not np.array_equal(out := derain(dry), dry)
    ]
    return [f"{len(frames) - len(changed)} of {len(frames)}", f"{min(changed):.1f}" if changed else "-"]


def encode_with_sklearn(dictionary: Floats, signals: Floats, sparsity: int) -> Codes:
    from sklearn.linear_model import orthogonal_mp_gram

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it warns of each patch that needs fewer atoms
        dense = orthogonal_mp_gram(
            dictionary @ dictionary.T, dictionary @ signals.T, n_nonzero_coefs=sparsity
        ).T
    atoms = np.argpartition(-np.abs(dense), sparsity - 1)[:, :sparsity]
    return Codes(atoms, np.take_along_axis(dense, atoms, 1))


def compare_coders() -> None:
    ground_truth = render(0, 256, 256)
    rainy, _ = add_streaks(ground_truth, np.random.default_rng(0), angle=15)
    batched_seconds = measure_latency(lambda: dsc.separate(rainy)).median_ms / 1000
    start = time.perf_counter()
    sklearn_image = dsc.separate(rainy, encode_with_sklearn).clean
    sklearn_seconds = time.perf_counter() - start
    runs = (
        ("our batched OMP", batched_seconds, dsc.derain_image(rainy)),
        ("`orthogonal_mp_gram`", sklearn_seconds, sklearn_image),
    )
    print_table(
        ("DSC at 256×256 on", "Seconds", "Relative latency", "PSNR, dB"),
        (
            (name, f"{s:.2f}", s / batched_seconds, f"{compute_metrics(ground_truth, out)['psnr_y']:.2f}")
            for name, s, out in runs
        ),
    )


def compare_methods(methods: list[str], model: Path | None) -> None:
    rain100l = [pair.read() for pair in find_pairs(DATA / "rain100l" / "test")]
    dry = [read_rgb(path) for path in find_images(DATA / "roads" / "test")]
    rng = np.random.default_rng(0)
    roads = [(add_streaks(frame, rng)[0], frame) for frame in dry[::ROAD_STRIDE]]
    functions = ((method, create_derain_function(method, model)) for method in methods)
    print_table(
        ("Method", "Rain100L PSNR", "SSIM", "ms", "Roads PSNR", "SSIM", "ms", "Dry, unchanged", "Worst PSNR"),
        (
            (
                name,
                *measure_quality(f, rain100l),
                *measure_quality(f, roads),
                *measure_false_positives(f, dry),
            )
            for name, f in functions
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=(*ROWS, "omp"), help="one method's row, or the OMP table")
    parser.add_argument("--model", type=Path, help="the U-Net's ONNX file (default: the shipped one)")
    args = parser.parse_args()
    if args.only != "omp":
        compare_methods([args.only] if args.only else list(ROWS), args.model)
    if args.only in (None, "omp"):
        compare_coders()


if __name__ == "__main__":
    main()
