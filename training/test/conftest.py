import json

import numpy as np
import pytest

from derain_ros.imaging.io import write_rgb
from derain_ros.synthetic import add_drops
from derain_ros.synthetic.scene import render
from derain_training.cli import main


@pytest.fixture(scope="session")
def input_directories(tmp_path_factory):
    """Small rendered data sets: `pairs` with six scenes, and `roads`."""
    root = tmp_path_factory.mktemp("input_directories")
    for n in range(6):
        dry = np.roll(render(n, 96, 128, seed=n), (16 * n, 20 * n), (0, 1))
        write_rgb(root / "pairs" / "clean" / f"{n}.png", dry)
        write_rgb(root / "pairs" / "rain" / f"{n}.png", add_drops(dry, np.random.default_rng(n), 0.3)[0])
        write_rgb(root / "roads" / f"{n}.png", render(n + 9, 96, 128, seed=n))
    return root


@pytest.fixture
def run_command(capsys):
    """Run `derain-train` in this process, and return its output, parsed if it is JSON."""

    def run(*arguments):
        assert main([str(argument) for argument in arguments]) == 0
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in arguments else output

    return run
