import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from derain_ros.synthetic import DROP_KINDS, add_drops, add_mud, add_streaks
from derain_ros.synthetic.scene import render

seeded = settings(max_examples=90, deadline=None, derandomize=True)
sides = st.integers(1, 150)


@seeded
@given(sides, sides, st.sampled_from(list(DROP_KINDS)), st.floats(0, 1), st.integers(0, 99))
def test_add_drops_changes_only_mask_and_depends_only_on_seed(height, width, kind, amount, seed):
    frame = np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    wet, mask = add_drops(frame, np.random.default_rng(seed), amount, kind)
    assert np.array_equal(wet[mask == 0], frame[mask == 0])
    assert np.array_equal(mask, add_drops(frame * 0, np.random.default_rng(seed), amount, kind)[1])


@seeded
@given(sides, sides, st.integers(0, 99))
def test_add_streaks_applies_screen_blend(height, width, seed):
    frame = np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    wet, layer = add_streaks(frame, np.random.default_rng(seed))
    scene, rain = frame / 255, layer[..., None] / 255
    assert np.abs(wet - 255 * (scene + rain - scene * rain)).max() <= 0.51


@pytest.mark.parametrize("seed", range(5))
def test_translucent_drops_take_the_color_of_the_nearby_scene(seed):
    frame = np.zeros((240, 960, 3), np.uint8)
    frame[::2, :480, 0] = frame[::2, 480:, 2] = 200  # the odd rows are black, so only drops light them
    wet, _ = add_drops(frame, np.random.default_rng(seed), 0.3, "translucent", scale=1)
    left, right = wet[1::2, :240].mean((0, 1)), wet[1::2, -240:].mean((0, 1))
    assert left[0] / left[2] > 1.2 * right[0] / right[2]


@pytest.mark.parametrize("amount", [0.05, 0.3])
def test_add_drops_covers_requested_fraction(amount):
    frame = render(height=360, width=640)
    covered = [add_drops(frame, np.random.default_rng(seed), amount)[1].mean() / 255 for seed in range(8)]
    assert np.mean(covered) == pytest.approx(amount, rel=0.35)


@pytest.mark.parametrize("amount", [0.2, 0.6, 1])
def test_add_mud_hides_requested_fraction(amount):
    frame = render(height=180, width=320)
    muddy, opacity = add_mud(frame, np.random.default_rng(1), amount)
    assert np.mean(opacity > 127) == pytest.approx(amount, abs=0.05)
    assert np.array_equal(muddy[opacity == 0], frame[opacity == 0])
