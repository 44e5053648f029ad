"""The self-contained HTML page that ends an `adapt` run."""

from pathlib import Path

from jinja2 import Environment, StrictUndefined

from derain_ros.imaging.io import read_rgb
from derain_ros.utils.atomic import atomic_path
from derain_training.adapt.comparison import Comparison
from derain_training.evaluation.report import encode_base64_jpeg
from derain_training.lineage import Lineage


def write_report(path: Path, comparison: Comparison, lineage: Lineage, contact_sheet_path: Path) -> None:
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    environment.filters["jpeg"] = encode_base64_jpeg
    template = environment.from_string(Path(__file__).with_suffix(".html").read_text(encoding="utf-8"))
    page = template.render(
        run_name=path.resolve().parent.name,
        comparison=comparison,
        lineage=lineage,
        contact_sheet=read_rgb(contact_sheet_path),
    )
    with atomic_path(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="replace")
