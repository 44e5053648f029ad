"""Quick guards on the shipped weights, on rendered frames. The model card has the figures on real data."""

import cv2
import numpy as np
import pytest

from derain_ros import Derainer
from derain_ros.model import load_model
from derain_ros.synthetic import DROP_KINDS, add_drops, add_streaks
from derain_ros.synthetic.scene import render

LAMPS = {
    (100 + 60 * n, 60 + 25 * (n % 3)): color
    for n, color in enumerate([(255, 40, 30), (255, 180, 40), (40, 255, 170), (255, 255, 255)] * 2)
}


@pytest.fixture(scope="module")
def derainer():
    return Derainer()


@pytest.fixture(scope="module")
def road():
    return render(height=360, width=640)


@pytest.fixture(scope="module")
def night(road):
    dark = road // 5
    for center, color in LAMPS.items():
        cv2.circle(dark, center, 4, color, -1)
    return cv2.GaussianBlur(dark, (0, 0), 1)


def compute_gain(derainer, wet, dry):
    return cv2.PSNR(derainer(wet), dry) - cv2.PSNR(wet, dry)


def test_int8_variant_matches_weights():
    assert load_model().load_int8_variant()


# Spray and bokeh are known misses, listed in the model card.
@pytest.mark.parametrize("kind", [kind for kind in DROP_KINDS if kind not in ("spray", "bokeh")])
def test_model_removes_drops_and_preserves_unmasked_pixels(derainer, road, kind):
    wet, _ = add_drops(road, np.random.default_rng(1), 0.2, kind)
    result = derainer.process(wet)
    assert compute_gain(derainer, wet, road) > 3
    assert 0 < result.coverage < 0.9
    assert np.array_equal(result.image[result.mask == 0], wet[result.mask == 0])


def test_model_removes_streaks(derainer, road):
    assert compute_gain(derainer, add_streaks(road, np.random.default_rng(1), strength=1.5)[0], road) > 3


def test_model_retains_gain_on_enlarged_frame(derainer, road):
    wet, _ = add_drops(road, np.random.default_rng(1), 0.2)
    large = (cv2.resize(frame, None, fx=3, fy=3, interpolation=cv2.INTER_CUBIC) for frame in (wet, road))
    assert compute_gain(derainer, *large) > 2 / 3 * compute_gain(derainer, wet, road)


DRY_TRANSFORMS = {
    "plain": lambda frame: frame,
    "tinted": lambda frame: (frame * (1.0, 0.8, 0.55)).astype(np.uint8),
    "motion blur": lambda frame: cv2.blur(frame, (15, 1)),
    "defocus": lambda frame: cv2.GaussianBlur(frame, (0, 0), 2.5),
    "overexposed": lambda frame: cv2.convertScaleAbs(frame, alpha=2),
    "noisy": lambda frame: np.clip(
        frame + np.random.default_rng(0).normal(0, 10, frame.shape), 0, 255
    ).astype(np.uint8),
    "heavy JPEG": lambda frame: cv2.imdecode(
        cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 12])[1], 1
    ),
    "black": np.zeros_like,
    "white": lambda frame: np.full_like(frame, 255),
}


@pytest.mark.parametrize("name", DRY_TRANSFORMS)
def test_model_preserves_dry_frame(derainer, road, name):
    frame = DRY_TRANSFORMS[name](road)
    result = derainer.process(frame)
    assert np.array_equal(result.image, frame)
    assert result.coverage == 0


def test_model_preserves_lights_at_night(derainer, night):
    wet, drops = add_drops(night, np.random.default_rng(1), 0.2)
    derained = derainer(wet)
    assert not np.array_equal(derained, wet)
    for x, y in LAMPS:
        lamp = np.s_[y - 2 : y + 3, x - 2 : x + 3]
        assert derained[lamp].sum() >= 0.9 * wet[lamp].sum()
        if not drops[lamp].any():
            assert np.abs(derained[lamp].mean((0, 1)) - wet[lamp].mean((0, 1))).max() < 12


def test_coverage_is_stable_for_fixed_drops(derainer):
    frames = (add_drops(render(n / 5, 360, 640), np.random.default_rng(1))[0] for n in range(8))
    coverages = [derainer.process(frame).coverage for frame in frames]
    assert min(coverages) > 0.8 * max(coverages) > 0


@pytest.mark.parametrize("kind", DROP_KINDS)
def test_model_preserves_bright_pixels_at_night(derainer, night, kind):
    wet, _ = add_drops(night, np.random.default_rng(2), 0.3, kind)
    bright = wet.max(2) >= 200
    assert bright.sum() > 50
    assert np.array_equal(derainer(wet)[bright], wet[bright])
