"""The dry-frame thresholds and the INT8 variant that `write_calibrated_model` writes."""

import cv2
import numpy as np
import onnx
import pytest
import torch

from derain_ros import Derainer
from derain_ros.model import get_int8_path, load_model
from derain_ros.synthetic import add_drops
from derain_ros.synthetic.scene import render
from derain_training import calibrate, quantize
from derain_training.calibrate import DryFrames, calibrate_thresholds, compute_rain_scores
from derain_training.data.store import MemmapImageStore
from derain_training.export import derain_at_full_strength, export
from derain_training.model_files import write_calibrated_model
from derain_training.networks.unet import MIN_RAIN_SCORE
from derain_training.recipe import Architecture
from derain_training.weights import build_generator, load_weights


@pytest.fixture(scope="module")
def pairs():
    frames = [render(index, 128, 192, seed=index) for index in range(4)]
    return [(add_drops(dry, np.random.default_rng(index), 0.3)[0], dry) for index, dry in enumerate(frames)]


@pytest.fixture(scope="module")
def models(tmp_path_factory, pairs):
    """Model files whose rain score is 0 and 0.5 on every frame."""
    paths = {}
    for score, probability in ((0, 0.1), (0.5, 0.9)):
        generator = build_generator(Architecture(widths=(4,), blocks=(0,))).requires_grad_(False)
        generator.presence.weight.zero_()
        generator.presence.bias.fill_(torch.tensor(probability).logit())
        paths[score] = tmp_path_factory.mktemp("model") / "model.onnx"
        export(generator, paths[score], [pairs[0][0]])
    return paths


def make_dry_frames(directory, frame_count, drive_count, image):
    entries = (({"drive": index % drive_count}, image[None]) for index in range(frame_count))
    store = MemmapImageStore.write(directory / "frames", entries)
    return DryFrames(store, store, 0.99, seed=0)


@pytest.mark.parametrize(
    ("frame_count", "drive_count", "expected"), [(4, 4, 0.07), (120, 1, 0.07), (120, 3, MIN_RAIN_SCORE)]
)
def test_threshold_is_lowered_only_with_enough_frames_and_drives(
    models, pairs, tmp_path, frame_count, drive_count, expected
):
    dry_frames = make_dry_frames(tmp_path, frame_count, drive_count, pairs[0][1][:48, :48])
    dry_score, wet_score = calibrate_thresholds([models[0]], dry_frames, initial_threshold=0.07)
    assert dry_score == expected < wet_score


def test_threshold_suits_the_precision_with_the_highest_scores(models, pairs, tmp_path):
    dry_frames = make_dry_frames(tmp_path, 4, 4, pairs[0][1])
    assert calibrate_thresholds(list(models.values()), dry_frames, 0.07)[0] == pytest.approx(0.5, abs=0.002)


def test_one_corrupted_copy_does_not_set_the_threshold(pairs, tmp_path, monkeypatch):
    scores = np.tile([[0.01], [0.1]], (40, 1))  # each frame, then its corrupted copy
    scores[1] = 0.8
    monkeypatch.setattr(calibrate, "compute_rain_scores", lambda paths, frames: scores)
    dry_frames = make_dry_frames(tmp_path, 20, 4, pairs[0][1])
    assert calibrate_thresholds([], dry_frames, 0.07)[0] == pytest.approx(0.1, abs=0.001)
    scores[0] = 0.3
    assert calibrate_thresholds([], dry_frames, 0.07)[0] == pytest.approx(0.3, abs=0.001)


def test_calibrated_model_leaves_its_dry_frames_unchanged_at_both_precisions(pairs, tmp_path, monkeypatch):
    monkeypatch.setattr(quantize, "MAX_LOSS_DB", 99)
    faint = cv2.addWeighted(
        pairs[0][0], 0.6, pairs[0][1], 0.4, 0
    )  # a dry lens with marks that resemble drops
    faint[:, 64:] = pairs[0][1][:, 64:]
    path, weights = tmp_path / "model.onnx", load_weights("shipped")
    weights.generator.wetness.copy_(torch.tensor([0.02, 0.05]))
    write_calibrated_model(
        path, weights, make_dry_frames(tmp_path, 2, 2, faint), pairs, [w for w, _ in pairs]
    )
    model = load_model(path)
    assert model.load_int8_variant().dry_score == model.dry_score
    scores = compute_rain_scores([path, get_int8_path(path)], iter([faint]))
    assert 0.02 < scores.min() <= scores.max() <= model.dry_score
    for model_path in (path, get_int8_path(path)):
        assert np.array_equal(Derainer(model_path, "onnxruntime", "fp32")(faint), faint)


def test_write_int8_quantizes_kernels_and_reports_the_loss(pairs, tmp_path, monkeypatch):
    path, wet_frames = tmp_path / "model.onnx", [wet for wet, _ in pairs]
    export(load_weights("shipped").generator, path, wet_frames[:1])
    monkeypatch.setattr(quantize, "MAX_LOSS_DB", 99)
    assert abs(quantize.write_int8(path, wet_frames, pairs)) < 0.3
    int8_path = load_model(path).load_int8_variant().path
    assert int8_path.stat().st_size < 0.4 * path.stat().st_size
    kernels = [t for t in onnx.load(int8_path).graph.initializer if t.name.endswith("_int8")]
    assert max(np.abs(onnx.numpy_helper.to_array(kernel)).max() for kernel in kernels) == 63
    outputs = [derain_at_full_strength(each, wet_frames) for each in (path, int8_path)]
    assert 38 < min(map(cv2.PSNR, *outputs)) < 99

    monkeypatch.setattr(quantize, "MAX_LOSS_DB", -99)
    quantize.write_int8(path, wet_frames, pairs)
    assert not int8_path.exists()
