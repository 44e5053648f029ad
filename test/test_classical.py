"""The three streak methods, as users call them."""

import subprocess
import sys
import tracemalloc

import cv2
import numpy as np
import pytest
from threadpoolctl import threadpool_info

from derain_ros import DerainError, FrameError
from derain_ros.classical import METHODS, dsc, kim, parallel, processor, tiling
from derain_ros.classical.atoms import create_initial_dictionary
from derain_ros.classical.direction import Streaks, find_streaks
from derain_ros.imaging.io import find_images, read_rgb
from derain_ros.synthetic import add_streaks
from derain_ros.synthetic.scene import render

parametrize_methods = pytest.mark.parametrize("method", METHODS)


@pytest.fixture(scope="module")
def scene():
    return render(0, 360, 640)[150:300, 220:423] // 2


def render_streaks(rgb, angle=15, seed=0):
    return add_streaks(rgb, np.random.default_rng(seed), 0.3, angle)


@pytest.mark.parametrize("angle", [-38, -15, 0, 7, 26])
def test_find_streaks_estimates_angle(scene, angle):
    streaks = find_streaks(render_streaks(scene, angle)[0])
    assert streaks.confidence == 1
    assert streaks.angle == pytest.approx(angle, abs=3)


@pytest.mark.parametrize("seed", range(3))
def test_dsc_layers_blend_into_input(scene, seed):
    rainy, true_rain = render_streaks(scene, 20 * (seed - 1), seed)
    clean, rain = dsc.separate(rainy)
    assert cv2.PSNR(clean, scene) > cv2.PSNR(rainy, scene) + 3
    assert np.corrcoef(rain.ravel(), true_rain.ravel())[0, 1] > 0.75
    assert np.abs(clean + rain[..., None] * (1 - clean / 255) - rainy).max() <= 0.51


@parametrize_methods
def test_processor_removes_streaks_and_masks_changes(method):
    smooth = cv2.resize(np.uint8([[[30, 60, 90], [120, 100, 60]]]), (131, 97))
    rainy = render_streaks(smooth)[0]
    rainy.flags.writeable = False
    result = processor(method)(rainy)
    assert cv2.PSNR(result.image, smooth) > cv2.PSNR(rainy, smooth) + 0.5
    assert np.array_equal(result.mask, 255 * (result.image != rainy).any(2))
    assert result.coverage == pytest.approx(result.mask.mean() / 255)
    assert np.array_equal(processor(method)(np.asfortranarray(rainy)).image, result.image)


@parametrize_methods
def test_processor_preserves_dry_image(method):
    dry = render(1, 360, 640)
    result = processor(method)(dry)
    assert np.array_equal(result.image, dry) and result.coverage == 0
    assert not np.shares_memory(result.image, dry)


@parametrize_methods
@pytest.mark.parametrize("forced", [False, True])
@pytest.mark.parametrize("shape", [(1, 1), (5, 9), (2, 70), (40, 33)])
def test_processor_handles_uniform_and_tiny_images(monkeypatch, method, forced, shape):
    process = processor(method)
    if forced:
        monkeypatch.setattr(f"derain_ros.classical.{method}.find_streaks", lambda rgb: Streaks(10, 1))
    with np.errstate(invalid="raise", divide="raise", over="raise"):
        for value in (0, 128, 255):
            flat = np.full((*shape, 3), value, np.uint8)
            assert np.array_equal(process(flat).image, flat)
        noise = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
        assert process(noise).image.shape == noise.shape


def test_kim_detects_vertical_line_only():
    image = np.full((40, 40, 3), 60, np.float32)
    image[:, 20] = 200
    image = cv2.GaussianBlur(image, (0, 0), 1)
    assert kim.detect_rain(image)[:, 19:22].any(1).all()
    assert not kim.detect_rain(image.swapaxes(0, 1).copy()).any()


def test_dsc_rain_atom_set_only_shrinks(scene):
    sizes = []

    def record_sizes(dictionary, signals, sparsity):
        sizes.append((len(dictionary), sparsity))
        return dsc.encode_omp(dictionary, signals, sparsity)

    patch = tiling.convert_to_floats(render_streaks(scene)[0][:8, :8, 0])  # too small to use every rain atom
    dsc.estimate_rain_layer(patch, create_initial_dictionary(15), record_sizes)
    assert sizes[::2] == [(640, 8)] * 5
    rain_sets = [size for size, _ in sizes[1::2]]
    assert rain_sets == sorted(rain_sets, reverse=True) and rain_sets[-1] < rain_sets[0] == 128


@pytest.mark.parametrize("tile", [120, tiling.TILE_SIZE])
def test_dsc_output_is_independent_of_thread_count(scene, monkeypatch, tile):
    monkeypatch.setattr(tiling, "TILE_SIZE", tile)
    rainy, blas_before = render_streaks(scene)[0], threadpool_info()
    images = []
    for count in (1, 3):
        monkeypatch.setattr(cv2, "getNumThreads", lambda count=count: count)
        images.append(dsc.derain_image(rainy))
    assert np.array_equal(*images)
    assert threadpool_info() == blas_before


def test_dsc_memory_is_independent_of_image_size(scene, monkeypatch):
    monkeypatch.setattr(tiling, "TILE_SIZE", 80)
    monkeypatch.setattr(dsc, "ITERATION_COUNT", 2)
    monkeypatch.setattr(parallel, "MAX_WORKERS", 1)
    peaks = []
    for repeats in (1, 3):
        rainy = render_streaks(np.tile(scene, (repeats, 1, 1)))[0]
        tracemalloc.start()
        assert dsc.separate(rainy).rain.any()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


@parametrize_methods
@pytest.mark.parametrize("frame", [np.zeros((8, 8)), np.zeros((0, 8, 3), np.uint8), "road.png"])
def test_processor_rejects_invalid_array(method, frame):
    with pytest.raises(FrameError):
        processor(method)(frame)


def test_processor_rejects_unknown_method():
    with pytest.raises(DerainError, match="'gmm'; choose dsc, kang, kim"):
        processor("gmm")


def test_classical_import_does_not_load_numpy():
    code = "import sys, derain_ros.classical; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_dsc_improves_rain100l_and_preserves_ground_truth(data):
    gains = []
    for path in find_images(data / "rain100l/test/rain")[::3]:
        rainy, ground_truth = read_rgb(path), read_rgb(data / "rain100l/test/clean" / path.name)
        gains.append(cv2.PSNR(dsc.derain_image(rainy), ground_truth) - cv2.PSNR(rainy, ground_truth))
        assert cv2.PSNR(dsc.derain_image(ground_truth), ground_truth) >= 38
    assert np.mean(gains) >= 1.8
