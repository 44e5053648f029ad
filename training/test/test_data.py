import pickle
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from derain_ros import DerainError
from derain_ros.synthetic import add_drops, add_streaks
from derain_ros.synthetic.scene import render
from derain_training.data import augment
from derain_training.data.holdout import select_held_out_drives
from derain_training.data.pair_checks import check_pairs
from derain_training.data.pairs import find_pairs
from derain_training.data.prepare import find_inputs, open_splits, prepare_data
from derain_training.data.sources import EpochSampler, MixtureSampler
from derain_training.data.store import MemmapImageStore
from derain_training.data.transplant import transplant_drops
from derain_training.recipe import Data, Mix, Schedule


def make_texture(seed, height=160, width=200):
    rng = np.random.default_rng(seed)
    layers = (cv2.resize(rng.random((height // k, width // k, 3)), (width, height)) for k in (3, 8, 40))
    return (20 + 55 * sum(layers)).astype(np.uint8)


def save_images(root, images):
    for name, image in images.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / name)


def prepare_pairs(root, **data):
    prepare_data(*find_inputs([root / "p"], [root / "p" / "clean"]), Data(**data), root / "out")
    return MemmapImageStore(root / "out" / "pairs")


WET, DRY = np.full((40, 40, 3), 200, np.uint8), np.full((40, 40, 3), 100, np.uint8)


@pytest.mark.parametrize(
    "images",
    [
        {"rain/a.png": WET, "clean/a.png": DRY},
        {"Rain/雨 A.PNG": WET, "CLEAN/雨 a.bmp": DRY},
        {"data/7_rain.png": WET, "gt/7_clean.jpg": DRY},
        {"input/day/a.tif": WET, "gt/day/a.png": DRY},
        {"rain-1.png": WET, "norain-1.png": DRY},
        {"Rain/rain-001.png": WET, "norain/norain-001.png": DRY},
        {"rain/rain_1.png": WET, "clean/rain_1.png": DRY},
        {"1_rain.png": WET, "1_clean.png": DRY},
        {"rain-1.png": np.hstack([WET, DRY])},
        {"a.png": np.hstack([WET, DRY])},
    ],
)
def test_find_pairs_reads_each_layout_and_ignores_other_files(tmp_path, images):
    save_images(tmp_path, images)
    for unrelated_name in ("Thumbs.db", ".DS_Store", "._a.png", "notes.txt"):
        (tmp_path / next(iter(images))).with_name(unrelated_name).write_text("x")
    (pair,) = find_pairs(tmp_path)
    assert np.array_equal(pair.read(), [WET, DRY])


def test_find_pairs_names_unpaired_files(tmp_path):
    save_images(tmp_path, {"rain/a.png": WET, "clean/a.png": DRY, "rain/b.png": WET, "clean/c.png": DRY})
    with pytest.raises(DerainError, match=r"no paired image.*clean/c\.png.*rain/b\.png"):
        find_pairs(tmp_path)


def test_prepare_data_names_every_unusable_file(tmp_path):
    save_images(tmp_path / "p", {f"{half}/{name}.png": DRY for half in ("rain", "clean") for name in "abcd"})
    (tmp_path / "p/rain/a.png").write_bytes(b"broken")
    save_images(
        tmp_path / "p", {"rain/b.png": make_texture(0), "rain/c.png": WET[:8], "clean/c.png": DRY[:8]}
    )
    with pytest.raises(DerainError, match=r"a\.png.*b\.png is 200×160.*c\.png .* too small"):
        prepare_pairs(tmp_path)


def test_prepare_data_aligns_and_matches_exposure(tmp_path):
    scene = make_texture(1)
    wet, _ = add_drops(scene, np.random.default_rng(0), 0.08, "sharp")
    shifted = (np.roll(scene, (3, -2), (0, 1)) * (1.2, 1.1, 0.85)).astype(np.uint8)
    save_images(tmp_path / "p", {"rain/a.png": wet, "clean/a.png": shifted})
    rain, clean = prepare_pairs(tmp_path)[0]
    assert np.array_equal(rain, wet)
    assert cv2.PSNR(shifted, scene) < 25
    assert cv2.PSNR(clean[8:-8, 8:-8], scene[8:-8, 8:-8]) > 40


def test_keep_veil_retains_only_common_brightening(tmp_path):
    for n, gain in enumerate((1.1, 1.2, 1.3)):
        save_images(
            tmp_path / "p",
            {f"rain/{n}.png": (make_texture(n) * gain).astype(np.uint8), f"clean/{n}.png": make_texture(n)},
        )
    ratios = [rain.mean() / clean.mean() for rain, clean in prepare_pairs(tmp_path, keep_veil=True)]
    assert ratios == pytest.approx([1.2] * 3, abs=0.02)


@pytest.mark.parametrize(("gain", "expected"), [(1.04, 1.04), (1.2, 1.0)])
def test_keep_bias_retains_only_a_small_common_ratio(tmp_path, gain, expected):
    dry = make_texture(0)
    save_images(tmp_path / "p", {"rain/a.png": cv2.convertScaleAbs(dry, alpha=gain), "clean/a.png": dry})
    rain, clean = prepare_pairs(tmp_path, keep_bias=0.05)[0]
    assert rain.mean() / clean.mean() == pytest.approx(expected, abs=0.01)


def test_open_splits_holds_out_complete_scenes(tmp_path):
    for scene in range(4):
        for seed in range(3):
            wet = add_drops(make_texture(scene), np.random.default_rng(seed))[0]
            save_images(
                tmp_path / "p",
                {f"rain/{scene}{seed}.png": wet, f"clean/{scene}{seed}.png": make_texture(scene)},
            )
    prepare_pairs(tmp_path)
    splits = open_splits(tmp_path / "out", 0.25, seed=0)
    held_out, trained = (
        {r["name"][-6] for r in store.records} for store in (splits.validation_pairs, splits.pairs)
    )
    assert (len(held_out), len(trained), held_out & trained) == (1, 3, set())


@pytest.fixture(scope="module")
def identical_pairs(tmp_path_factory):
    entries = (({}, np.stack([make_texture(n, 50 + 60 * n, 200)] * 2)) for n in range(3))
    return MemmapImageStore.write(tmp_path_factory.mktemp("store") / "identical_pairs", entries)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_samplers_keep_identical_images_identical(identical_pairs, seed):
    samplers = [
        MixtureSampler(Mix(**{name: 1}), 64, identical_pairs, identical_pairs, identical_pairs)
        for name in ("real", "generated", "transplanted", "dry", "mined")
    ]
    for sampler in [*samplers, EpochSampler([identical_pairs], Schedule(epochs=1, crop=64, resize=72), 0)]:
        rain, clean, labels = sampler(seed, np.random.default_rng(seed))
        assert rain.shape == (64, 64, 3)
        assert np.array_equal(rain, clean)
        assert not labels[:2].any()
    assert np.array_equal(*augment.degrade_sensor([rain, clean], np.random.default_rng(seed), 1.0))


def test_transplant_drops_preserves_drop_positions():
    rain = cv2.circle(make_texture(0), (60, 80), 20, (230, 230, 230), -1)
    wet = transplant_drops(rain, make_texture(0), make_texture(1))
    assert wet[70:90, 50:70].mean() == pytest.approx(230, abs=5)
    assert np.array_equal(wet[:, 100:], make_texture(1)[:, 100:])


def test_store_pickles_without_its_pixels(identical_pairs):
    assert isinstance(identical_pairs[0].base, np.memmap)
    assert len(pickle.dumps(identical_pairs)) < 1000
    assert np.array_equal(pickle.loads(pickle.dumps(identical_pairs))[2], identical_pairs[2])


def test_find_pairs_pairs_wide_single_images_by_name(tmp_path):
    wet, dry = make_texture(0, 100, 400), make_texture(1, 100, 400)
    save_images(tmp_path, {"rain-001.png": wet, "norain-001.png": dry})
    (pair,) = find_pairs(tmp_path)
    assert np.array_equal(pair.read(), [wet, dry])
    save_images(tmp_path, {"rain-002.png": wet})
    with pytest.raises(DerainError, match=r"no paired image.*rain-002"):
        find_pairs(tmp_path)


@pytest.mark.parametrize("add_rain", [add_drops, add_streaks])
def test_prepare_data_rejects_swapped_pairs_until_the_order_is_stated(tmp_path, add_rain):
    for index in range(3):
        dry = render(index, 192, 256, seed=index)
        wet = add_rain(dry, np.random.default_rng(index), 0.3)[0]
        images = {"halves": np.hstack([dry, wet]), "p/rain": dry, "p/clean": wet}
        save_images(tmp_path, {f"{name}/{index}.png": image for name, image in images.items()})

    def prepare_halves(dry_half):
        inputs = find_inputs([tmp_path / "halves"], [], dry_half)
        prepare_data(*inputs, Data(dry_half=dry_half), tmp_path / "data")

    with pytest.raises(DerainError, match=r"rain on the right.*data\.dry_half=left"):
        prepare_halves(None)
    prepare_halves("left")
    assert np.array_equal(MemmapImageStore(tmp_path / "data/pairs")[2][0], wet)
    with pytest.raises(DerainError, match="rain is in the dry images"):
        prepare_pairs(tmp_path)


@pytest.mark.parametrize("pair_count", [1, 5])
def test_prepare_data_rejects_unrelated_pairs(tmp_path, pair_count):
    for index in range(pair_count):
        wet = add_drops(make_texture(index), np.random.default_rng(index))[0]
        save_images(tmp_path / "p", {f"rain/{index}.png": wet, f"clean/{index}.png": make_texture(9 + index)})
    with pytest.raises(DerainError, match=r"different scenes.*adapt"):
        prepare_pairs(tmp_path)
    assert len(prepare_pairs(tmp_path, check_pairs=False)) == pair_count


@pytest.mark.parametrize("name", ["raindrop", "robotcar"])
def test_check_pairs_accepts_real_pairs_and_rejects_them_shuffled(data, name):
    samples = [(pair, np.stack(pair.read())) for pair in find_pairs(data / name / "train")[:48:4]]
    check_pairs(samples, is_order_stated=False)
    shuffled = [(pair, [wet, samples[index - 1][1][1]]) for index, (pair, (wet, _)) in enumerate(samples)]
    with pytest.raises(DerainError, match="different scenes"):
        check_pairs(shuffled, is_order_stated=False)


def test_open_splits_holds_out_complete_drives(tmp_path):
    for drive in range(4):  # two drives in each directory
        frames = {f"{drive // 2}/{8 * drive + n}.png": np.roll(make_texture(drive), n, 1) for n in range(8)}
        save_images(tmp_path / "roads", frames)
    prepare_data(*find_inputs([], [tmp_path / "roads"]), Data(), tmp_path / "data")
    held_out = open_splits(tmp_path / "data", 0.1, seed=0).validation_roads
    assert len(held_out) == 8
    assert len({int(Path(record["name"]).stem) // 8 for record in held_out.records}) == 1


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    st.lists(st.integers(1, 60), min_size=1, max_size=8), st.sampled_from([0.06, 0.1, 0.3]), st.integers(0, 9)
)
def test_select_held_out_drives_leaves_frames_on_both_sides(lengths, fraction, seed):
    drives = np.repeat(range(len(lengths)), lengths)
    mask = select_held_out_drives(MemmapImageStore(None, [{"drive": d} for d in drives]), fraction, seed)
    assert not mask.all()
    assert mask.any() or len(drives) == 1
    split_drives = set(drives[mask]) & set(drives[~mask])
    assert all(lengths[drive] > (1 - fraction) * len(drives) - 1e-6 for drive in split_drives)
