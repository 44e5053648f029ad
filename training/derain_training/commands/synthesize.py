"""Put rendered drops or streaks on a directory of dry images.

The output holds rain/, clean/ and mask/, so it is a directory of pairs for training and for scoring.
"""

import argparse
import os
from pathlib import Path

from derain_ros.utils.errors import DerainError


def _parse_fraction(text: str) -> float:
    try:
        if 0 < float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a fraction above 0 and up to 1, such as 0.15")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input_directory", type=Path, metavar="DIR", help="a directory of dry images")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT", help="a new or empty directory"
    )
    parser.add_argument(
        "--rain", choices=("drops", "streaks", "both"), default="drops", help="default: drops"
    )
    parser.add_argument(
        "--kind",
        help="of drop: blurred (the default), translucent, large, sharp, small, lit, windscreen, spray, film "
        "or bokeh",
    )
    parser.add_argument(
        "--amount", type=_parse_fraction, default=0.15, help="about the fraction covered (default: 0.15)"
    )
    parser.add_argument("--seed", type=int, default=0, help="another seed gives different rain")


def run(args: argparse.Namespace) -> int:
    import numpy as np
    from tqdm import tqdm

    from derain_ros.imaging.io import ImageFile, find_images, read_rgb, write_image
    from derain_ros.synthetic import add_drops, add_streaks
    from derain_ros.utils.atomic import atomic_path

    sources: dict[Path, Path] = {}
    for source in find_images(args.input_directory):
        name = source.relative_to(args.input_directory).with_suffix(".png")
        if sources.setdefault(name, source) != source:
            raise DerainError(f"{sources[name]} and {source} would both become {name}; rename one of them")
    if not sources:
        raise DerainError(f"no images in {args.input_directory}")
    if args.output.exists() and (not args.output.is_dir() or any(args.output.iterdir())):
        raise DerainError(f"{args.output} is not empty; name a new or empty directory")

    with atomic_path(args.output.resolve()) as directory:
        for name, source in tqdm(sources.items(), unit="image", leave=False, disable=None):
            # Seeded by name: adding other images to the directory does not change an image's rain.
            rng = np.random.default_rng([args.seed % 2**64, *os.fsencode(name)])
            wet = dry = read_rgb(source)
            mask = np.zeros(dry.shape[:2], np.uint8)
            if args.rain != "drops":  # first, because streaks fall beyond the glass
                wet, mask = add_streaks(wet, rng, args.amount)
            if args.rain != "streaks":
                wet, drops = add_drops(wet, rng, args.amount, args.kind)
                mask = np.maximum(mask, drops)
            for role, pixels in (("rain", wet), ("clean", dry), ("mask", mask)):
                (directory / role / name).parent.mkdir(parents=True, exist_ok=True)
                write_image(directory / role / name, ImageFile(pixels))
    print(f"Wrote {len(sources)} pairs to {args.output}")
    return 0
