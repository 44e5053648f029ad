"""The docs' `python` blocks run as written. A block tagged `py` needs undeclared packages and is skipped."""

import re
from pathlib import Path

import numpy as np
import pytest

from derain_ros.synthetic import add_streaks
from derain_ros.synthetic.scene import render

ROOT = Path(__file__).parents[1]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    path
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "derain_ros/model/MODEL_CARD.md")
    if PYTHON_BLOCK.search(path.read_text(encoding="utf-8"))
]


def test_block_pattern_finds_readme_example():
    assert ROOT / "README.md" in PAGES


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_python_blocks_run(page, tmp_path, monkeypatch):
    """The blocks of a page share one namespace, in which `rgb` is a rainy frame."""
    monkeypatch.chdir(tmp_path)
    rgb = add_streaks(render(height=96, width=160), np.random.default_rng(0))[0]
    namespace = {"rgb": rgb.copy()}
    text = page.read_text(encoding="utf-8")
    for block in PYTHON_BLOCK.finditer(text):
        line_offset = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(line_offset + block[1], page, "exec"), namespace)
    assert np.array_equal(namespace["rgb"], rgb)
