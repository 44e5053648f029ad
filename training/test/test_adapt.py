import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from bag_support import IMAGE, serialize_image, write_bag

from derain_ros import DerainError
from derain_ros.imaging.io import write_rgb
from derain_ros.model import load_model
from derain_ros.synthetic import add_drops
from derain_ros.synthetic.scene import render
from derain_training.adapt.comparison import CAMERA_DROPS, Comparison, Metric
from derain_training.adapt.frames import FrameSampling, store_frames
from derain_training.adapt.layers import apply_layer, estimate_frame_layer, estimate_video_layer
from derain_training.adapt.recipe import load_adapt_recipe
from derain_training.adapt.selection import fit_styles, iterate_proposals
from derain_training.adapt.synthesis import FIRST_TRANSLUCENT_SEED, PairSynthesizer, sample_style
from derain_training.cli import main
from derain_training.data.store import MemmapImageStore
from derain_training.weights import load_checkpoint, load_weights

TINY = [
    "removal.generator={kind: fill, widths: [8, 8, 8], blocks: [0, 0, 0]}",
    *("base.steps=2", "drops.proposal_count=8", "int8=false", "removal.discriminator_width=1"),
    *(f"filter.{item}" for item in ("steps=2", "crop=64", "width=2", "pair_count=8", "batch=2")),
    *(f"removal.{item}" for item in ("steps=2", "crop=64", "batch=2")),
]


def render_drive(seed, is_wet, frame_count=8, size=(96, 128)):
    frames = [render(0.3 * index, *size, seed=seed) for index in range(frame_count)]
    return [add_drops(rgb, np.random.default_rng(seed), 0.3)[0] for rgb in frames] if is_wet else frames


def write_images(directory, frames):
    for index, rgb in enumerate(frames):
        write_rgb(directory / f"{index}.png", rgb)


def write_camera_bag(path, frames_by_topic):
    rows = [
        (topic, IMAGE, index * 3 * 10**8, serialize_image(rgb, stamp=index))
        for topic, frames in frames_by_topic.items()
        for index, rgb in enumerate(frames)
    ]
    write_bag(path, sorted(rows, key=lambda row: row[2]), "mcap")


def run_adapt(root, run_directory, *options, wet="wet", dry="dry"):
    paths = ["--wet", root / wet, "--dry", root / dry, "-o", run_directory]
    overrides = [f"--set={item}" for item in TINY]
    return main(["adapt", *map(str, paths), "--device=cpu", "--workers=0", *overrides, *options])


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """A bag, a video and an image directory, wet and dry. The names need escaping in HTML."""
    root = tmp_path_factory.mktemp("recordings")
    for name, is_wet in (("wet", True), ("dry", False)):
        drives = [render_drive(3 * is_wet + index, is_wet) for index in range(3)]
        write_images(root / name / "<b>images", drives[0])
        write_camera_bag(root / name / "<b>bag", {"/cam/image_raw": drives[1]})
        writer = cv2.VideoWriter(
            str(root / name / "<b>video.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 4, (128, 96)
        )
        for rgb in drives[2]:
            writer.write(rgb[..., ::-1].copy())
        writer.release()
    return root


@pytest.fixture(scope="module")
def completed_run(recordings, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("adapt") / "run"
    assert run_adapt(recordings, run_directory) == 0
    return run_directory


def test_adapt_reads_every_kind_of_recording_and_records_no_research_data(completed_run):
    for name in ("wet", "roads"):
        assert {record["drive"] for record in MemmapImageStore(completed_run / "data" / name).records} == {
            0,
            1,
            2,
        }
    metadata = load_model(completed_run / "generator.onnx").metadata
    assert metadata["derain.research_data"] == "no"
    assert metadata["derain.lineage"].startswith("random weights")
    page = (completed_run / "report.html").read_text()
    assert "not measurably better" in page
    assert page.count('alt="Old model"') == page.count('alt="New model"') > 0
    assert "&lt;b&gt;" in page and "<b>" not in page


def test_adapt_resumes_to_the_same_model(recordings, completed_run, tmp_path, capsys):
    run_directory = shutil.copytree(completed_run, tmp_path / "run")
    shutil.rmtree(run_directory / "filter")
    assert run_adapt(recordings, run_directory) == 0
    output = capsys.readouterr().out
    assert "removal 2/2" in output and "base 2/2" not in output
    assert (run_directory / "generator.onnx").read_bytes() == (completed_run / "generator.onnx").read_bytes()
    assert run_adapt(recordings, run_directory, "--set=removal.steps=3") == 1
    assert "another removal.steps" in capsys.readouterr().err
    assert main(["export", str(run_directory / "removal/checkpoint.pt"), "-o", str(tmp_path / "m.onnx")]) == 0


def test_adapt_applies_another_interpolation_without_training(recordings, completed_run, tmp_path, capsys):
    run_directory = shutil.copytree(completed_run, tmp_path / "run")
    assert run_adapt(recordings, run_directory, "--set=interpolation=0.25") == 0
    assert "removal 2/2" not in capsys.readouterr().out
    base, fine_tuned, exported = (
        torch.nn.utils.parameters_to_vector(
            p.contiguous() for p in load_weights(run_directory / name).generator.parameters()
        )
        for name in ("base", "removal/checkpoint.pt", "generator.safetensors")
    )
    assert (fine_tuned - base).abs().max() > 4e-6
    torch.testing.assert_close(exported, base.lerp(fine_tuned, 0.25), rtol=0, atol=3e-7)


def test_adapt_keeps_the_settings_of_a_run_with_an_earlier_default_recipe(
    recordings, completed_run, tmp_path
):
    run_directory = shutil.copytree(completed_run, tmp_path / "run")
    record = json.loads((run_directory / "run.json").read_text())
    record |= {"recipe": {}, "export": {"dry_share": 0.995}}  # as version 0.2.0 wrote them
    record["settings"]["removal"]["removal.learning_rate"] = 0.0004
    del record["settings"]["removal"]["removal.reuse"]  # a key that was added later
    (run_directory / "run.json").write_text(json.dumps(record))
    assert run_adapt(recordings, run_directory) == 0
    settings = json.loads((run_directory / "run.json").read_text())["settings"]
    assert settings["removal"]["removal.learning_rate"] == 0.0004
    trained = load_weights(run_directory / "removal/checkpoint.pt").generator.parameters()
    exported = load_weights(run_directory / "generator.safetensors").generator.parameters()
    assert all(torch.equal(*pair) for pair in zip(trained, exported, strict=True))  # not interpolated


def test_stored_style_seed_keeps_its_style():
    style = sample_style(2)  # the expected values are those of version 0.2.0
    kinds, amounts, scales = zip(*style.drops, strict=True)
    assert kinds == ("film", "lit")
    expected = (0.0746, 0.2460, 0.0580, 2.0638, 0.5566)
    assert (style.veil_opacity, *amounts, *scales) == pytest.approx(expected, abs=1e-4)
    assert sample_style(FIRST_TRANSLUCENT_SEED).drops[0][0] == "translucent"


def test_base_removal_renders_the_share_of_generated_pairs():
    overrides = [
        "removal.mix={generated: 6, rendered: 2, dry: 1}",
        "base.steps=5000",
        "removal.mine_every=10",
    ]
    settings = load_adapt_recipe(None, overrides).base_removal
    assert (settings.mix.generated, settings.mix.rendered, settings.mix.dry) == (0, 8, 1)
    assert (settings.steps, settings.mine_every) == (5000, 500)


def test_adapt_reports_a_worse_model_as_a_failure(recordings, tmp_path, capsys):
    options = ["--init=shipped", "--set=removal.learning_rate=0.02", "--set=removal.warmup=0"]
    assert run_adapt(recordings, tmp_path, *options) == 3
    captured = capsys.readouterr()
    assert "do not deploy" in captured.err and "is better" not in captured.out
    assert 'class="verdict worse"' in (tmp_path / "report.html").read_text()
    assert load_weights(tmp_path).architecture == load_weights("shipped").architecture
    assert load_checkpoint(tmp_path / "removal/checkpoint.pt")["derain.research_data"] == "yes"
    assert load_model(tmp_path / "generator.onnx").metadata["derain.research_data"] == "yes"


@pytest.mark.parametrize(
    ("paths", "option", "message"),
    [
        ({"wet": "dry", "dry": "wet"}, "--set=seed=0", "swap the options"),
        ({"dry": "wet/<b>bag"}, "--set=seed=0", "in both --wet and --dry"),
        ({"dry": "missing"}, "--set=seed=0", "missing"),
        ({"wet": "wet/<b>images/0.png"}, "--set=seed=0", "1 distinct frames"),
        ({}, "--topics=/other", "/cam/image_raw"),
        ({}, "--recipe=missing.yaml", "adapt/default.yaml"),
        ({}, "--recipe=/dev/null", "adapt/default.yaml"),
        ({}, "--set=drops.methods.vidoe=1", "vidoe: unknown key"),
    ],
)
def test_adapt_rejects_bad_input_in_one_line(recordings, tmp_path, paths, option, message, capsys):
    assert run_adapt(recordings, tmp_path / "run", option, **paths) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "run/data").exists()  # so the corrected command is accepted


def test_store_frames_samples_the_complete_recording_and_skips_repeats(tmp_path):
    rng = np.random.default_rng(0)
    moving = [rng.integers(256, size=(32, 32, 3), dtype=np.uint8) for _ in range(40)]
    write_camera_bag(tmp_path / "bag", {"/front": moving[:1] * 60 + moving[1:], "/cabin": moving})
    store_frames([tmp_path / "bag"], FrameSampling(12, 1, 352, ["/front"], 0), tmp_path / "store")
    store = MemmapImageStore(tmp_path / "store")
    indices = [
        next(i for i, rgb in enumerate(moving) if np.array_equal(rgb, entry[0]))
        for entry in store.sample_evenly(99)
    ]
    assert len(set(indices)) == 12 and indices == sorted(indices) and indices[-1] >= 30
    assert all("/front" in record["name"] for record in store.records)


@pytest.mark.parametrize(
    ("max_frame_count", "expected"),
    [(6, [0, 0, 2, 2, 4, 4]), (14, [0, 0, 0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5])],
)
def test_store_frames_respects_max_frame_count_with_many_recordings(tmp_path, max_frame_count, expected):
    recordings = [tmp_path / str(index) for index in range(6)]
    for index, path in enumerate(recordings):
        write_images(path, render_drive(index, False, 4))
    store_frames(recordings, FrameSampling(max_frame_count, 2, 352, [], 0), tmp_path / "store")
    assert [record["drive"] for record in MemmapImageStore(tmp_path / "store").records] == expected


def test_store_frames_does_not_read_a_recording_twice_after_an_interruption(tmp_path):
    write_images(tmp_path / "a", render_drive(0, False, 3, (704, 96 * 8)))
    (tmp_path / "b").mkdir()
    arguments = [tmp_path / "a", tmp_path / "b"], FrameSampling(20, 1, 352, [], 0), tmp_path / "store"
    with pytest.raises(DerainError, match="no images"):
        store_frames(*arguments)
    shutil.rmtree(tmp_path / "a")
    write_images(tmp_path / "b", render_drive(1, False, 2))
    store_frames(*arguments)
    records = json.loads((tmp_path / "store/index.json").read_text())
    assert [record["shape"][1] for record in records] == [352] * 3 + [96] * 2


def test_estimated_layers_reproduce_the_drops_on_another_scene():
    generator, size = load_weights("shipped").generator, (192, 256)
    wet_frames, background = render_drive(1, True, size=size), render(9, *size, seed=1)
    expected = add_drops(background, np.random.default_rng(1), 0.3)[0]
    for layer in (
        estimate_video_layer(wet_frames, generator),
        estimate_frame_layer(wet_frames[0], generator),
    ):
        assert cv2.PSNR(apply_layer(layer, background), expected) > cv2.PSNR(background, expected) + 1


def test_video_layer_omits_stationary_parts_of_a_dry_scene():
    frames = render_drive(1, False, size=(192, 256))
    for rgb in frames:
        rgb[170:] = 40  # a hood
    layer = estimate_video_layer(frames, load_weights("shipped").generator)
    assert cv2.PSNR(apply_layer(layer, frames[0]), frames[0]) > 40


def test_fit_styles_selects_what_the_classifier_takes_for_real(tmp_path):
    frames = MemmapImageStore.write(tmp_path / "frames", [({}, render(0, 64, 64)[None])])
    no_layers, weights = MemmapImageStore(tmp_path, []), {"renderer": 1, "video": 1}

    def classify(crops):  # here, real drops are bright
        return np.mean(crops, (1, 2, 3))

    def propose(name, style_seeds, seed):
        synthesizer = PairSynthesizer(frames, no_layers, weights, 64, style_seeds)
        return MemmapImageStore.write(tmp_path / name, iterate_proposals(synthesizer, frames, 300, seed))

    prior = propose("prior", [], 0)
    fitted = propose("fitted", fit_styles(prior, classify), 1)
    scores = [classify([pair[1] for pair in store.sample_evenly(300)]).mean() for store in (prior, fitted)]
    assert scores[1] > scores[0] + 3


@pytest.mark.parametrize(
    ("changed_percent", "psnr", "expected"),
    [(0, 31, "is better"), (0.5, 35, "is worse"), (0, 29, "is worse")],
)
def test_comparison_is_a_success_only_without_regressions(changed_percent, psnr, expected):
    metrics = [
        Metric("Dry", "", "%", False, 0, 0, changed_percent),
        Metric(CAMERA_DROPS, "", "dB", True, 0.1, 30, psnr),
    ]
    assert expected in Comparison(metrics, [], []).describe_verdict()
