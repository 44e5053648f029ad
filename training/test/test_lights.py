"""Light statistics on frames with known counts."""

import numpy as np
import pytest

from derain_training.evaluation.lights import LightStats

RED = (250, 40, 30)
CLEAR, UNDER, BESIDE, HIDDEN = (np.s_[10:14, x : x + 4] for x in (10, 60, 83, 70))


def count_lights(changes):
    dry = np.full((40, 120, 3), 10, np.uint8)
    for light in (CLEAR, UNDER, BESIDE, HIDDEN):
        dry[light] = RED
    dry[30:32, 10:14] = 255  # too small to be a light
    drop_mask = np.zeros((40, 120), np.uint8)
    drop_mask[5:20, 55:80] = 255
    wet = dry.copy()
    wet[UNDER], wet[HIDDEN] = np.multiply(RED, 0.7), 20
    derained = wet.copy()
    for light, color in changes:
        derained[light] = color
    lights = LightStats()
    lights.add_frame(dry, wet, drop_mask, derained)
    return lights


def test_light_stats_retains_visible_lights_in_unchanged_frame():
    assert count_lights([]) == LightStats(1, 0, 1, 1, 2, 2, 1, 1)


@pytest.mark.parametrize(
    ("color", "expected_count"), [((238, 38, 28), 1), ((212, 34, 26), 0), ((250, 70, 30), 0)]
)
def test_light_stats_requires_brightness_and_color_in_dry_part(color, expected_count):
    assert count_lights([(CLEAR, color)]).clear_kept == expected_count


def test_light_stats_counts_erased_and_restored_lights_at_drops():
    assert count_lights([(BESIDE, 10)]).at_drops_still_there == 1
    assert count_lights([(UNDER, RED)]).at_drops_bright_after == 2
