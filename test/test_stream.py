"""Stream logic on toy models, whose output is known. test_lens_state.py covers the shipped model."""

import itertools
import math
import threading

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from stream_support import HEAVY_RAIN, HEIGHT, LIGHT_RAIN, MUD, WIDTH, get_states, make_frame
from toy_models import compute_patch_output, compute_toy_output, write_patch_model

from derain_ros import BackendError, Derainer, Result, SettingsError, Stream, StreamSettings
from derain_ros.imaging.overlay import STATE_COLORS, render_overlay

RATE = 20


@pytest.fixture(scope="module")
def derainer(patch_model):
    with Derainer(patch_model, "onnxruntime", threads=1) as derainer:
        yield derainer


class Player:
    """Feeds one stream at a constant frame rate."""

    def __init__(self, stream, rate=RATE):
        self.stream, self.rate, self.indices = stream, rate, itertools.count()

    def play(self, seconds, create_frame=make_frame, **options):
        indices = itertools.islice(self.indices, round(seconds * self.rate))
        return [self.stream.process(create_frame(index, **options), index / self.rate) for index in indices]


def find_first_time(results, state, rate=RATE):
    return [result.lens_state for result in results].index(state) / rate


def write_mask(path, region, shape=(HEIGHT, WIDTH)):
    mask = np.zeros(shape, np.uint8)
    mask[region] = 255
    Image.fromarray(mask).save(path)
    return path


def test_stream_derains_first_frame_at_full_strength(derainer):
    frame = make_frame(0, HEAVY_RAIN)
    result = derainer.open_stream().process(frame)
    assert np.array_equal(result.image, compute_patch_output(frame))
    assert result.lens_state == "wet"
    assert result.coverage == pytest.approx(1 / 9)
    assert np.allclose(result.region_coverage, [[1, 0, 0], [0, 0, 0], [0, 0, 0]])
    assert np.array_equal(result.rain_probability, (frame[..., 0] < 128) * 255)
    assert np.array_equal(result.mask, result.rain_probability)


@pytest.mark.parametrize("rate", [10, 15, 30, 60])
@pytest.mark.parametrize("dry_seconds", [1.0, 1.1, 1.2])
def test_stream_detects_heavy_rain_and_wipe_at_any_rate(derainer, rate, dry_seconds):
    player = Player(derainer.open_stream(), rate)
    dry, wet, wiped = player.play(dry_seconds), player.play(1, rain=HEAVY_RAIN), player.play(2.5)
    assert get_states(dry) == ["clear"]
    assert get_states(dry + wet + wiped) == ["clear", "wet", "clear"]
    assert find_first_time(wet, "wet", rate) <= 0.5
    assert find_first_time(wiped, "clear", rate) <= 2


def test_stream_keeps_full_strength_across_dropped_frames(derainer):
    stream = derainer.open_stream()
    for index, timestamp in enumerate([7, 8, 10, 12.4, 12.5]):
        frame = make_frame(index, HEAVY_RAIN)
        assert np.array_equal(stream.process(frame, timestamp).image, compute_patch_output(frame))


def test_stream_fades_in(derainer):
    player = Player(derainer.open_stream())
    player.play(1)
    strengths = [int(result.mask.max()) for result in player.play(1, rain=HEAVY_RAIN)]
    assert strengths[0] == 0 and strengths[-1] == 255
    assert np.diff(strengths).min() >= 0 and np.diff(strengths).max() <= 64


def test_stream_ignores_brief_false_alarms(derainer):
    results = Player(derainer.open_stream()).play(
        4, lambda index: make_frame(index, HEAVY_RAIN if index % 7 in (4, 5) else None)
    )
    assert get_states(results) == ["clear"]
    assert not any(result.changed for result in results)


def test_stream_stays_wet_across_wiper_strokes(derainer):
    player = Player(derainer.open_stream())
    strokes = [player.play(0.7, rain=HEAVY_RAIN) + player.play(0.6) for _ in range(4)]
    assert get_states(itertools.chain(*strokes)) == ["wet"]


def test_stream_derains_persistent_drops_that_single_frame_leaves(derainer):
    assert not derainer.process(make_frame(0, LIGHT_RAIN)).changed
    player = Player(derainer.open_stream())
    player.play(1.1)
    moving = player.play(2, rain=LIGHT_RAIN)
    assert find_first_time(moving, "wet") <= 1
    assert moving[-1].mask[LIGHT_RAIN].min() == 255
    assert get_states(player.play(4, rain=LIGHT_RAIN, is_moving=False)) == ["wet"]
    assert find_first_time(player.play(2.5), "clear") <= 2


def test_stream_ignores_light_false_alarm_that_moves_with_scene(derainer):
    def create_frame(index):
        column = index // 2 * 8 % (WIDTH - 16)
        return make_frame(index, np.s_[40:48, column : column + 16])

    assert get_states(Player(derainer.open_stream()).play(4, create_frame)) == ["clear"]


def test_stream_reports_stopped_vehicle_as_clear(derainer):
    results = Player(derainer.open_stream()).play(4, rain=LIGHT_RAIN, is_moving=False)
    assert get_states(results) == ["clear"]


def test_stream_reports_repeated_frame_as_frozen_until_it_changes(derainer):
    player = Player(derainer.open_stream())
    frozen, resumed = player.play(2, lambda _: make_frame(0)), player.play(0.5)
    assert get_states(frozen + resumed) == ["clear", "frozen", "clear"]
    assert frozen[-1].report.detection_delay_s == pytest.approx(find_first_time(frozen, "frozen"))


@pytest.mark.parametrize(("level", "expected_state"), [(0, "dark"), (12, "dark"), (160, "blocked")])
def test_stream_reports_covered_lens(derainer, level, expected_state):
    def create_frame(index):
        return np.random.default_rng(index).integers(level, level + 8, (HEIGHT, WIDTH, 3), np.uint8)

    player = Player(derainer.open_stream())
    player.play(0.5)
    assert get_states(player.play(3, create_frame)[10:]) == [expected_state]


def test_stream_reports_mud_by_region_and_never_changes_it(derainer):
    player = Player(derainer.open_stream())
    wet, muddy = player.play(0.6, rain=HEAVY_RAIN), player.play(1.5, rain=HEAVY_RAIN, mud=MUD)
    washed = player.play(1.5, rain=HEAVY_RAIN)
    assert get_states(wet + muddy + washed) == ["wet", "blocked", "wet"]
    for result in muddy:
        assert np.all(result.image[MUD] == (120, 10, 10)) and not result.mask[MUD].any()
        assert result.mask[HEAVY_RAIN].all()
    assert np.allclose(muddy[-1].report.region_blocked_fraction, [[0, 0, 0], [0, 0, 1], [0, 0, 1]])
    assert muddy[-1].coverage == pytest.approx(1 / 9)


@pytest.mark.parametrize(
    ("region", "color", "expected_state"),
    [
        (np.s_[:, :48], (130, 100, 70), "blocked"),
        (np.s_[:40], (170, 190, 230), "clear"),
        (np.s_[56:], (130, 100, 70), "clear"),
    ],
    ids=["mud", "sky", "bonnet"],
)
def test_stream_reports_constant_region_that_network_misses(derainer, region, color, expected_state):
    def create_frame(index, is_moving=True):
        frame = make_frame(index, is_moving=is_moving)
        frame[region] = color
        return frame

    player = Player(derainer.open_stream())
    assert player.play(1, create_frame)[-1].lens_state == expected_state
    assert get_states(player.play(2, create_frame, is_moving=False)) == [expected_state]


def test_stream_clears_after_wipe_that_leaves_dirt(derainer):
    dirt = np.s_[40:48, 64:72]
    stream = derainer.open_stream()
    player = Player(stream)
    player.play(1, rain=np.s_[:48])
    assert find_first_time(player.play(2.5, rain=dirt), "clear") <= 2


def test_stream_runs_model_without_blocked_output(tmp_path):
    model = write_patch_model(tmp_path / "model.onnx", omit=("gain", "blocked"))
    result = Derainer(model, "onnxruntime").open_stream().process(make_frame(0, HEAVY_RAIN))
    assert (result.lens_state, result.report.blocked_fraction) == ("wet", 0)


def test_monitor_mode_changes_nothing_and_reports_same_state(derainer):
    def play_shower(mode):
        player = Player(derainer.open_stream(mode=mode))
        return player.play(0.5) + player.play(1, rain=HEAVY_RAIN) + player.play(2)

    derained, monitored = play_shower("derain"), play_shower("monitor")
    assert any(result.changed for result in derained)
    assert [(r.lens_state, r.coverage) for r in monitored] == [(r.lens_state, r.coverage) for r in derained]
    for index, result in enumerate(monitored):
        assert np.array_equal(result.image, make_frame(index, HEAVY_RAIN if 10 <= index < 30 else None))
        assert not result.changed and not result.mask.any()


def test_disabled_stream_reports_unknown(derainer):
    stream, frame = derainer.open_stream(), make_frame(0, HEAVY_RAIN)
    assert stream.process(make_frame(0), 0.0).lens_state == "clear"
    stream.configure(enabled=False)
    result = stream.process(frame, 0.01)
    assert result.image is frame and result.lens_state == "unknown" and math.isnan(result.coverage)
    assert stream.skip_frame(0.02).lens_state == "unknown"
    stream.configure(enabled=True)
    assert stream.skip_frame(0.03) is None
    assert stream.process(frame, 0.03).lens_state == "wet"


@pytest.mark.parametrize(
    ("rain", "sensitivity", "expected_state"),
    [
        (np.s_[:16, :64], 0, "clear"),
        (np.s_[:16, :64], 0.5, "wet"),
        (LIGHT_RAIN, 0.5, "clear"),
        (LIGHT_RAIN, 1, "wet"),
    ],
)
def test_sensitivity_moves_threshold(derainer, rain, sensitivity, expected_state):
    stream = derainer.open_stream(sensitivity=sensitivity)
    assert stream.process_single(make_frame(0, rain)).lens_state == expected_state


@pytest.mark.parametrize("timestamp", [10.0, -1.0])
def test_stream_restarts_after_gap_or_time_reversal(derainer, timestamp):
    stream = derainer.open_stream()
    stream.process(make_frame(0, HEAVY_RAIN), 0.0)
    assert stream.process(make_frame(1), 0.1).lens_state == "wet"
    assert stream.process(make_frame(2), timestamp).lens_state == "clear"


def test_stream_restarts_after_size_change(derainer):
    stream = derainer.open_stream()
    stream.process(make_frame(0), 0.0)
    assert stream.process(make_frame(1, HEAVY_RAIN)[:64], 0.01).lens_state == "wet"


@pytest.mark.parametrize("timestamp", [None, 0.0, math.nan, math.inf])
def test_stream_counts_frames_without_usable_timestamps(derainer, timestamp):
    stream = derainer.open_stream()
    frames = [make_frame(index, HEAVY_RAIN if index > 3 else None) for index in range(19)]
    reports = [stream.skip_frame(timestamp) or stream.process(frame, timestamp) for frame in frames]
    assert get_states(reports) == ["clear", "wet"]


def test_dry_stream_runs_encoder_four_times_per_second(derainer, monkeypatch):
    stream, requests = derainer.open_stream(), []
    run = stream.session.run
    monkeypatch.setattr(stream.session, "run", lambda *call: requests.append(call[2]) or run(*call))
    Player(stream).play(3)
    assert requests == [("presence", "blocked")] * 12


@pytest.mark.parametrize("rate", [20, 25])
def test_skip_frame_gives_same_states_and_pixels_as_process(derainer, rate):
    frames = [make_frame(index, HEAVY_RAIN if 20 < index < 40 else None) for index in range(90)]
    reference, stream, skipped_count = derainer.open_stream(), derainer.open_stream(), 0
    for index, frame in enumerate(frames):
        expected = reference.process(frame, index / rate)
        if report := stream.skip_frame(index / rate):
            skipped_count += 1
            assert report.lens_state == expected.lens_state and not expected.changed
        else:
            assert np.array_equal(stream.process(frame, index / rate).image, expected.image)
    assert skipped_count > 25


def test_stream_does_not_report_stale_state_after_backend_error(derainer, monkeypatch):
    def fail(*arguments):
        raise BackendError("the device is lost")

    stream = derainer.open_stream()
    stream.process(make_frame(0), 0.0)
    monkeypatch.setattr(stream.session, "run", fail)
    with pytest.raises(BackendError):
        stream.process(make_frame(1), 0.3)
    assert stream.skip_frame(0.31) is None


def test_configure_and_skip_frame_do_not_wait_for_stalled_inference():
    started, released = threading.Event(), threading.Event()

    def stall(rgb):
        started.set()
        released.wait(60)
        return Result.from_mask(rgb, np.zeros(rgb.shape[:2], np.uint8))

    stream = Stream.from_processor(stall)
    thread = threading.Thread(target=stream.process, args=[make_frame(0)])
    thread.start()
    started.wait(60)
    stream.configure(mode="monitor")
    assert stream.skip_frame() is None and stream.settings.mode == "monitor" and thread.is_alive()
    released.set()
    thread.join()


@pytest.mark.parametrize("working_side", [352, 48])
def test_ignored_pixels_are_neither_changed_nor_counted(tmp_path, working_side):
    derainer = Derainer(write_patch_model(tmp_path / "model.onnx", working_side=working_side), "onnxruntime")
    ignored = np.s_[63:]
    stream = derainer.open_stream(ignore_mask_path=write_mask(tmp_path / "mask.png", ignored))
    assert stream.process_single(make_frame(0, np.s_[64:])).lens_state == "clear"
    frame = make_frame(0, np.s_[32:])
    result = stream.process(frame)
    assert np.array_equal(result.image[ignored], frame[ignored])
    assert not result.mask[ignored].any() and not result.rain_probability[ignored].any()
    assert np.all(result.image[34:63] == frame[34:63] + 10)
    assert result.coverage == pytest.approx(0.5)
    assert np.allclose(result.region_coverage, [[0] * 3, [1] * 3, [np.nan] * 3], equal_nan=True)


@pytest.mark.parametrize(
    "variant",
    [
        "1-bit",
        "palette",
        "rgb",
        "opaque alpha",
        "white on alpha",
        "black on alpha",
        "16-bit",
        "jpeg",
        "lossy webp",
        "large",
    ],
)
def test_ignore_mask_loads_as_editors_save_it(derainer, tmp_path, variant):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    mask[61:] = 255
    image = {
        "1-bit": Image.fromarray(mask).convert("1"),
        "palette": Image.fromarray(mask).convert("P"),
        "rgb": Image.fromarray(np.dstack([mask * 0, mask * 0, mask // 255])),
        "opaque alpha": Image.fromarray(mask).convert("RGBA"),
        "white on alpha": Image.fromarray(np.dstack([mask | 255] * 3 + [mask])),
        "black on alpha": Image.fromarray(np.dstack([mask * 0] * 3 + [mask])),
        "16-bit": Image.fromarray(mask.astype(np.uint16) // 255),
        "jpeg": Image.fromarray(mask),
        "lossy webp": Image.fromarray(mask),
        "large": Image.fromarray(mask.repeat(3, 0).repeat(3, 1)),
    }[variant]
    path = tmp_path / {"jpeg": "mask.jpg", "lossy webp": "mask.webp"}.get(variant, "mask.png")
    image.save(path)
    result = derainer.open_stream(ignore_mask_path=path).process(make_frame(0, np.s_[:]))
    assert np.array_equal(result.mask, ~mask)


@pytest.mark.parametrize(
    "changes",
    [
        {"mode": "off"},
        {"sensitivity": 1.5},
        {"sensitivity": math.nan},
        {"sensitivity": "high"},
        {"bit_depth": 8},
        {"bit_depth": 12.0},
        {"enabled": "false"},
        {"ignore_mask_path": "missing.png"},
        {"ignore_mask_path": 3},
        {"sensitivty": 1},
    ],
)
def test_configure_rejects_invalid_value_and_keeps_settings(derainer, changes):
    stream = derainer.open_stream()
    with pytest.raises(SettingsError, match=next(iter(changes))):
        stream.configure(**{"mode": "monitor"} | changes)
    assert stream.settings == StreamSettings()


def test_ignore_mask_of_whole_frame_is_rejected(derainer, tmp_path):
    with pytest.raises(SettingsError, match="no zero pixel"):
        derainer.open_stream(ignore_mask_path=write_mask(tmp_path / "mask.png", np.s_[:]))


@pytest.mark.parametrize("black_level", [0, 16])
def test_black_border_is_neither_changed_nor_counted(derainer, black_level):
    """The toy takes black for rain."""
    is_border = cv2.circle(np.ones((HEIGHT, WIDTH), np.uint8), (72, 48), 56, 0, -1) > 0
    dry, wet = make_frame(0), make_frame(0, np.s_[32:64, 56:88])
    dry[is_border] = wet[is_border] = black_level
    for process in (derainer.process, lambda frame: derainer.open_stream().process(frame)):
        assert process(dry).lens_state == "clear"
        result = process(wet)
        assert np.array_equal(result.image[is_border], wet[is_border])
        assert np.array_equal(result.image[result.mask == 0], wet[result.mask == 0])
        assert result.coverage == pytest.approx(32 * 32 / np.count_nonzero(~is_border), rel=0.2)


def test_region_that_turns_black_does_not_become_border(derainer):
    def create_frame(index):
        frame = make_frame(index)
        frame[:, :48] = 0
        return frame

    player = Player(derainer.open_stream())
    player.play(1)
    assert not np.isnan(player.play(3, create_frame)[-1].region_coverage).any()


def test_contract_1_stream_derains_each_frame_and_holds_state(toy_model, tmp_path):
    derainer = Derainer(toy_model, "onnxruntime")
    player = Player(derainer.open_stream())
    dry, wet, wiped = player.play(0.2), player.play(0.2, rain=LIGHT_RAIN), player.play(2)
    assert np.array_equal(wet[0].image, compute_toy_output(make_frame(4, LIGHT_RAIN)))
    assert wet[0].coverage == pytest.approx(8 * 16 / HEIGHT / WIDTH)
    assert get_states(dry + wet + wiped[:10]) == ["clear", "wet"] and wiped[-1].lens_state == "clear"
    player.stream.configure(ignore_mask_path=write_mask(tmp_path / "mask.png", LIGHT_RAIN))
    assert not player.play(0.1, rain=LIGHT_RAIN)[0].changed


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    size=st.sampled_from([(1, 1), (1, 4), (4, 1), (3, 5), (16, 1), (7, 33), (33, 47), (40, 40)]),
    periods=st.lists(st.sampled_from([-1, 0, 0.03, 0.3, 5]), min_size=1, max_size=8),
    has_mask=st.booleans(),
    seed=st.integers(0, 99),
)
def test_stream_changes_only_masked_pixels(derainer, tmp_path_factory, size, periods, has_mask, seed):
    rng = np.random.default_rng(seed)
    path = write_mask(tmp_path_factory.getbasetemp() / "corner.png", HEAVY_RAIN) if has_mask else ""
    stream = derainer.open_stream(ignore_mask_path=path)
    for timestamp in np.cumsum(periods):
        frame = rng.integers(0, rng.choice([20, 200, 256]), (*size, 3), np.uint8)
        original = frame.copy()
        result = stream.process(frame, timestamp)
        assert np.array_equal(frame, original)
        assert np.array_equal(result.image[result.mask == 0], frame[result.mask == 0])
        assert result.rain_probability.shape == result.mask.shape == size
        assert result.changed == result.mask.any()
        assert result.lens_state == "unknown" or 0 <= result.coverage <= 1


def test_render_overlay_tints_rain_and_labels_state():
    frame, probability = make_frame(0), np.zeros((HEIGHT, WIDTH), np.uint8)
    probability[60:70] = 255
    overlay = render_overlay(frame, probability, "wet", 0.1)
    assert np.array_equal(frame, make_frame(0))
    assert np.array_equal((overlay != frame).any(2)[40:], probability[40:] > 0)
    assert tuple(overlay[0, 0]) == STATE_COLORS["wet"]
