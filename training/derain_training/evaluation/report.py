"""A self-contained HTML page of the input, output and ground truth of each pair, lowest score first."""

import base64
from collections.abc import Sequence
from pathlib import Path

import cv2
from jinja2 import Environment, StrictUndefined

from derain_ros.utils.arrays import Pixels
from derain_ros.utils.atomic import atomic_path
from derain_training.evaluation.markdown import Table
from derain_training.evaluation.pairs import PairScores

MAX_ILLUSTRATED_PAIRS = 100  # pairs with higher scores are listed without images
MAX_IMAGE_SIDE = 960


class PairReport:
    """Retains the images of the pairs with the lowest scores."""

    def __init__(self) -> None:
        self._worst_pairs: list[tuple[PairScores, list[str]]] = []

    def add_pair(self, scores: PairScores, images: Sequence[Pixels]) -> None:
        self._worst_pairs.append((scores, [encode_base64_jpeg(image) for image in images]))
        self._worst_pairs.sort(key=lambda entry: _get_sort_key(entry[0]))
        del self._worst_pairs[MAX_ILLUSTRATED_PAIRS:]

    def write_html(self, path: Path, title: str, summary: Table, scores: Sequence[PairScores]) -> None:
        source = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
        template = Environment(autoescape=True, undefined=StrictUndefined).from_string(source)
        other_pairs = [(pair, ()) for pair in sorted(scores, key=_get_sort_key)[len(self._worst_pairs) :]]
        page = template.render(title=title, summary=summary, cases=[*self._worst_pairs, *other_pairs])
        with atomic_path(path) as temporary_path:
            temporary_path.write_text(page, encoding="utf-8", errors="replace")


def _get_sort_key(scores: PairScores) -> float:
    return scores.after["psnr_y"]


def encode_base64_jpeg(rgb: Pixels) -> str:
    scale = min(1, MAX_IMAGE_SIDE / max(rgb.shape[:2]))
    size = max(1, round(rgb.shape[1] * scale)), max(1, round(rgb.shape[0] * scale))
    bgr = cv2.cvtColor(cv2.resize(rgb, size, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2BGR)
    return base64.b64encode(cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes()).decode()
