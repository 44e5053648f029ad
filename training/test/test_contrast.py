"""The contrast scores: erased objects, lane markings, small objects and the regions of wet frames."""

import cv2
import numpy as np
import pytest

from derain_ros.imaging.io import write_rgb
from derain_training.evaluation.contrast import ErasureStats, count_erased_objects
from derain_training.evaluation.markings import find_marking_images, measure_markings
from derain_training.evaluation.small_objects import measure_small_objects
from derain_training.evaluation.sources import FrameSource
from derain_training.evaluation.wet import RegionScore, evaluate_wet_source

BACKGROUND = 60


def draw_marking(contrast, width=6):
    rgb = np.full((64, 64, 3), BACKGROUND, np.uint8)
    rgb[20:30, 20 : 20 + width] += contrast
    return rgb


def remove_thin_lines(rgb):
    """Erase bright objects up to 4 pixels wide."""
    return cv2.morphologyEx(rgb, cv2.MORPH_OPEN, np.ones((1, 5), np.uint8))


@pytest.mark.parametrize(
    ("contrasts", "expected"),
    [
        ((100, 100, 51), ErasureStats(1, 0)),
        ((100, 100, 49), ErasureStats(1, 1)),
        ((100, 30, 30), ErasureStats(1, 0)),  # the rain removed the contrast
        ((100, 180, 60), ErasureStats(1, 0)),  # a streak was removed from the marking
        ((19, 19, 0), ErasureStats(0, 0)),  # too faint to count
    ],
)
def test_count_erased_objects_compares_dry_wet_and_derained_contrast(contrasts, expected):
    assert (
        count_erased_objects(draw_marking(1)[..., 0] > BACKGROUND, *map(draw_marking, contrasts)) == expected
    )


@pytest.mark.parametrize(
    "mask", [np.zeros((64, 64)), np.ones((64, 64)), draw_marking(1, 1)[..., 0] > BACKGROUND]
)
def test_count_erased_objects_ignores_empty_full_and_small_masks(mask):
    assert count_erased_objects(mask, draw_marking(100), draw_marking(100), draw_marking(0)) == ErasureStats()


def test_measure_markings_counts_markings_that_method_erases(tmp_path, run_command):
    road = draw_marking(150, width=12)
    road[40:60, 50:52] = 210
    write_rgb(tmp_path / "images/road.png", road)
    write_rgb(tmp_path / "masks/road.png", (road > BACKGROUND).astype(np.uint8))
    assert measure_markings(find_marking_images(tmp_path), remove_thin_lines) == ErasureStats(2, 1)
    arguments = "evaluate", "--method", "none", "--markings", tmp_path
    assert run_command(*arguments, "--json") == {
        "markings": [{"source": str(tmp_path), "object_count": 2, "erased_count": 0}]
    }
    assert "0.0% (0 of 2)" in run_command(*arguments)


@pytest.mark.parametrize("seed", range(3))
def test_measure_small_objects_distinguishes_posts_from_figures(seed):
    dry = np.full((200, 400, 3), BACKGROUND, np.uint8)
    assert dict(measure_small_objects(dry, remove_thin_lines, np.random.default_rng(seed))) == {
        "figures beside drops": ErasureStats(4, 0),
        "posts beside drops": ErasureStats(4, 4),
        "figures beside streaks": ErasureStats(4, 0),
        "posts beside streaks": ErasureStats(4, 4),
    }


@pytest.mark.parametrize("shape", [(1, 1), (47, 400), (200, 100)])
def test_measure_small_objects_skips_frame_without_room(shape):
    assert not list(measure_small_objects(np.zeros((*shape, 3), np.uint8), np.copy, np.random.default_rng(0)))


def test_evaluate_wet_source_measures_contrast_and_tint_per_region(tmp_path, run_command):
    detail = np.zeros((60, 200, 3))
    detail[::2, :60] = 20, 20, 40
    write_rgb(tmp_path / "wet.png", (100 + detail).astype(np.uint8))
    regions = {"drops": (5, 10, 25, 40), "uniform": (150, 0, 50, 60)}

    def score_regions(output_detail):
        output = (100 + output_detail).astype(np.uint8)
        return evaluate_wet_source(FrameSource(tmp_path), lambda _: output, regions).regions

    attenuated = score_regions(detail / 4)
    assert attenuated["drops"] == RegionScore(pytest.approx(0.75, abs=1e-3), pytest.approx(0.25, abs=1e-3))
    assert attenuated["uniform"] == RegionScore(None, None)
    assert score_regions(detail * (1, 1, 2))["drops"].tint_ratio == pytest.approx(3, abs=1e-3)

    arguments = "evaluate", "--method", "none", "--wet", tmp_path, "--region", "sky=5, 10, 25, 40"
    (result,) = run_command(*arguments, "--json")["wet"]
    assert result["regions"] == {"sky": {"contrast_removed": 0, "tint_ratio": 1}}
    assert "1.00" in run_command(*arguments)
