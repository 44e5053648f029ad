"""The TensorRT backend and the fallback from it, through Derainer, against a strict fake GPU."""

import gc
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import psutil
import pytest
from fake_gpu import FakeGpu, write_fake_modules
from toy_models import compute_patch_output, make_random_image, write_patch_model

from derain_ros import BackendError, Derainer
from derain_ros.cli.main import main
from derain_ros.inference.backends.base import MAX_CACHED_MODELS
from derain_ros.inference.backends.selector import BUILDING_REASON, MIN_RETRY_DELAY_S, BackendSelector
from derain_ros.inference.backends.tensorrt import TensorRTBackend, device, engines
from derain_ros.inference.backends.tensorrt.build_process import BuildProcess
from derain_ros.inference.backends.tensorrt.builder import build_plan
from derain_ros.inference.session import Session
from derain_ros.model import ENCODER_OUTPUTS, OUTPUTS, load_model

TIMEOUT_S = 60
FAULT_MESSAGES = {
    "Builder": "cannot initialize: CUDA initialization failure with error: 35",
    "Runtime": "cannot initialize: CUDA initialization failure with error: 35",
    "build": "cannot build an engine: Error Code 2: OutOfMemory",
    "deserialize": "cannot load the engine: Serialization",
    "execution": "cannot create an execution context",
    "pagelocked_empty": "out of memory",
    "mem_alloc": "out of memory",
    "execute": "cannot run the engine",
    "dtoh": "out of memory",
    "synchronize": "out of memory",
}


class InProcessBuild(BuildProcess):
    """Builds on the test's own FakeGpu, so that its faults and counters apply."""

    def build_plan(self, graph, workspace_size, gpu_id):
        with device.Gpu(gpu_id).push_context():
            return build_plan(sys.modules["tensorrt"], graph, workspace_size)


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """Each test also asserts that it violated no CUDA rule, and left nothing allocated or pushed."""
    fake = FakeGpu()
    for name, module in fake.modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(engines, "BuildProcess", InProcessBuild)
    monkeypatch.setattr(device, "DEVICES", tmp_path)
    (tmp_path / "nvidia0").touch()
    yield fake
    join_builds()
    gc.collect()
    assert (fake.violations, fake.stack, dict(+fake.live_resources)) == ([], [], {})


@pytest.fixture
def configure_child(gpu, monkeypatch, tmp_path):
    """Build in a real child process. Returns a function that sets a statement for the child to run."""
    monkeypatch.setattr(engines, "BuildProcess", BuildProcess)
    monkeypatch.syspath_prepend(tmp_path)
    return lambda statement: write_fake_modules(tmp_path, statement)


def join_builds():
    for thread in threading.enumerate():
        if thread.name == "engine-build":
            thread.join(TIMEOUT_S)


def assert_derains(session, seed=0, size=(18, 25)):
    frame = make_random_image(*size, seed)
    assert np.array_equal(session.run(frame)["image"], compute_patch_output(frame))


def assert_new_derainer_works(model_path, size=(18, 25), **options):
    with Derainer(model_path, "tensorrt", **options) as derainer:
        assert_derains(derainer.open_session(), size=size)


def test_auto_selects_gpu_at_fp16(gpu, patch_model):
    derainer = Derainer(patch_model)
    assert (derainer.backend, derainer.precision, derainer.device) == ("tensorrt", "fp16", "Fake A")
    assert TensorRTBackend.probe() == "TensorRT 10.3.0 on Fake A, Fake B"


@pytest.mark.parametrize("model_fixture", ["toy_model", "patch_model"])
def test_session_returns_owned_outputs_and_reuses_buffers(gpu, request, model_fixture):
    model_path = request.getfixturevalue(model_fixture)
    frames = [make_random_image(18, 25, seed) for seed in range(3)]
    with Derainer(model_path, "tensorrt", gpu_id=1) as derainer:
        session, grid_size = derainer.open_session(), derainer.get_geometry(18, 25).patch_grid_size
        gate = np.random.default_rng(0).integers(0, 256, grid_size, np.uint8)
        results = [session.run(frame, gate, OUTPUTS) for frame in frames]
    assert not +gpu.live_resources
    assert gpu.calls["Stream"] == gpu.calls["execution"] == 1
    cpu_session = Derainer(model_path, "onnxruntime").open_session()
    for frame, result in zip(frames, results, strict=True):
        np.testing.assert_equal(result, cpu_session.run(frame, gate, OUTPUTS))


def test_session_downloads_only_requested_outputs(gpu, patch_model):
    session = Derainer(patch_model, "tensorrt").open_session()
    maps = session.run(make_random_image(18, 25), outputs=ENCODER_OUTPUTS)
    mask = session.run(make_random_image(18, 25), needs_image=lambda _: False)["mask"]
    assert gpu.downloaded_byte_count == mask.nbytes + sum(grid.nbytes for grid in maps.values())
    assert gpu.calls["htod"] == 3  # the encoder has no gate


def test_sizes_that_pad_alike_share_one_engine(gpu, patch_model):
    session = Derainer(patch_model, "tensorrt").open_session()
    for size in [(24, 32), (17, 25), (20, 31)]:
        assert_derains(session, size=size)
    assert gpu.calls["build"] == gpu.calls["deserialize"] == 1
    assert gpu.memory_pool_limits == {"workspace": 512 << 20, "tactic_dram": 1 << 30}


def test_changing_sizes_bound_memory_and_evict_no_other_camera(gpu, patch_model):
    derainer = Derainer(patch_model, "tensorrt")
    steady, changing = derainer.open_session(), derainer.open_session()
    assert_derains(steady)
    for index in range(1, MAX_CACHED_MODELS + 4):
        assert_derains(changing, size=(8, 8 * index))
    assert gpu.live_resources["engine"] == MAX_CACHED_MODELS + 1
    load_count = gpu.calls["deserialize"]
    assert_derains(steady)
    assert gpu.calls["deserialize"] == load_count


def test_cameras_run_concurrently_on_one_engine(gpu, patch_model):
    derainer = Derainer(patch_model, "tensorrt")
    barrier = threading.Barrier(3, timeout=TIMEOUT_S)
    gpu.hooks["execute"] = barrier.wait

    def run_camera(index):
        session = derainer.open_session()
        for seed in range(20):
            assert_derains(session, 100 * index + seed)
        return list(gpu.stack)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run_camera, range(3))) == [[]] * 3
        assert [gpu.live_resources[kind] for kind in ("engine", "execution", "stream")] == [1, 3, 3]
        pool.submit(derainer.close).result()


def test_build_blocks_only_cameras_of_its_size(gpu, patch_model):
    assert_new_derainer_works(patch_model, size=(8, 8))
    derainer, started, release = Derainer(patch_model, "tensorrt"), threading.Event(), threading.Event()
    gpu.hooks["build"] = lambda: (started.set(), release.wait(TIMEOUT_S))
    with ThreadPoolExecutor(2) as pool:
        blocked_runs = [pool.submit(assert_derains, derainer.open_session()) for _ in range(2)]
        assert started.wait(TIMEOUT_S)
        assert_derains(derainer.open_session(), size=(8, 8))
        assert not any(run.done() for run in blocked_runs)
        release.set()
        for run in blocked_runs:
            run.result()
    assert gpu.calls["build"] == 2


def test_cache_key_covers_model_size_precision_gpu_and_version(gpu, patch_model, tmp_path):
    for _ in range(2):
        assert_new_derainer_works(patch_model)
    assert gpu.calls["build"] == 1
    assert_new_derainer_works(patch_model, size=(18, 33))
    assert_new_derainer_works(patch_model, precision="fp32")
    assert_new_derainer_works(patch_model, gpu_id=1)
    gpu.trt.__version__ = "11.0.0.114"
    assert_new_derainer_works(patch_model)
    model = onnx.load(patch_model)
    next(tensor for tensor in model.graph.initializer if tensor.name == "redness").float_data[0] = 99
    onnx.save(model, tmp_path / "other.onnx")
    assert_new_derainer_works(tmp_path / "other.onnx")
    assert gpu.calls["build"] == len(list(engines.get_engine_directory().iterdir())) == 6


@pytest.mark.parametrize("damage", ["empty", "truncated", "bit flip", "foreign", "rejected"])
def test_unusable_cached_engine_is_rebuilt(gpu, patch_model, damage):
    assert_new_derainer_works(patch_model, size=(4, 4))
    assert_new_derainer_works(patch_model)
    (other,), (path,) = (engines.get_engine_directory().glob(name) for name in ("8x8-*", "32x24-*"))
    intact = path.read_bytes()
    flipped = intact[:99] + bytes([intact[99] ^ 1]) + intact[100:]
    damaged = {"empty": b"", "truncated": intact[:-40], "bit flip": flipped, "foreign": other.read_bytes()}
    path.write_bytes(damaged.get(damage, intact))
    if damage == "rejected":
        gpu.plan_header = b"plan 2"
    for _ in range(2):
        assert_new_derainer_works(patch_model)
    assert gpu.calls["build"] == 3
    assert gpu.calls["deserialize"] == 4 + (damage == "rejected")


@pytest.mark.parametrize("backend", ["tensorrt", "auto"])
def test_unwritable_cache_only_warns(gpu, patch_model, tmp_path, caplog, backend):
    (tmp_path / "cache").write_text("not a directory")
    session = Derainer(patch_model, backend).open_session()
    for _ in range(2):
        assert_derains(session)
        join_builds()
    assert (session.backend, gpu.calls["build"]) == ("tensorrt", 1)
    assert "XDG_CACHE_HOME" in caplog.text


@pytest.mark.parametrize("call", FAULT_MESSAGES)
def test_transient_fault_is_one_line_and_next_frame_works(gpu, patch_model, call):
    gpu.transient_faults[call] = int(call in ("pagelocked_empty", "mem_alloc", "dtoh"))
    with Derainer(patch_model, "tensorrt") as derainer:
        with pytest.raises(BackendError, match=FAULT_MESSAGES[call]) as caught:
            derainer(make_random_image(18, 25))
        assert_derains(derainer.open_session())
    assert "\n" not in str(caught.value)
    assert not +gpu.live_resources  # although the exception and its traceback still exist


@pytest.mark.parametrize("call", FAULT_MESSAGES)
def test_auto_falls_back_from_persistent_fault_with_its_reason(gpu, patch_model, call):
    gpu.persistent_faults.add(call)
    selector = BackendSelector(load_model(patch_model), "auto", "auto", 0, 0, clock=lambda: 0)
    session = Session(selector)
    for seed in range(5):
        assert_derains(session, seed)
        join_builds()
    assert session.backend == selector.status.backend == "openvino"
    assert FAULT_MESSAGES[call] in session.fallback_reason
    assert gpu.calls[call] == 1


def test_auto_retries_with_backoff_and_returns_to_gpu(gpu, patch_model):
    time_s = 0
    session = Session(BackendSelector(load_model(patch_model), "auto", "auto", 0, 0, clock=lambda: time_s))
    gpu.persistent_faults.add("build")
    for time_s in range(0, 1000, int(MIN_RETRY_DELAY_S)):
        assert_derains(session, time_s)
        join_builds()
    assert 2 <= gpu.calls["build"] <= 5
    gpu.persistent_faults.clear()
    for time_s in (10_000, 10_001):
        assert_derains(session, time_s)
        join_builds()
    assert (session.backend, session.fallback_reason) == ("tensorrt", "")


def test_auto_opens_gpu_that_was_unavailable_at_start(gpu, patch_model):
    time_s, names, gpu.names = 0, gpu.names, []
    session = Session(BackendSelector(load_model(patch_model), "auto", "auto", 0, 0, clock=lambda: time_s))
    assert "CUDA finds no GPU" in session.fallback_reason
    gpu.names = names
    for time_s in (100, 101):
        assert_derains(session, time_s)
        join_builds()
    assert session.backend == "tensorrt"


def test_auto_derains_on_cpu_while_engine_builds(gpu, patch_model):
    release = threading.Event()
    gpu.hooks["build"] = lambda: release.wait(TIMEOUT_S)
    derainer = Derainer(patch_model)
    derainer.prepare(18, 25)
    assert_derains(derainer.open_session())
    assert (derainer.backend, derainer.fallback_reason) == ("openvino", BUILDING_REASON)
    release.set()
    join_builds()
    for current in (derainer, Derainer(patch_model)):
        assert_derains(current.open_session())
        assert (current.backend, current.fallback_reason) == ("tensorrt", "")


def test_auto_waits_for_engine_without_cpu_backend(gpu, patch_model, monkeypatch):
    for module in ("openvino", "onnxruntime"):
        monkeypatch.setattr(f"derain_ros.inference.backends.{module}.import_{module}", lambda: 1 / 0)
    assert_derains(Derainer(patch_model).open_session())
    assert gpu.calls["build"] == 1


def test_build_runs_in_child_process(gpu, configure_child, patch_model):
    configure_child("print('output of a library')")
    assert_new_derainer_works(patch_model)
    assert (gpu.calls["Builder"], gpu.calls["deserialize"]) == (0, 1)


@pytest.mark.parametrize(
    ("statement", "message"),
    [("gpu.persistent_faults.add('build')", "OutOfMemory"), ("import os; os._exit(9)", "status 9")],
)
def test_child_process_failure_is_reported(configure_child, patch_model, statement, message):
    configure_child(statement)
    with pytest.raises(BackendError, match=message):
        assert_new_derainer_works(patch_model)


def test_close_terminates_child_process(configure_child, patch_model, tmp_path):
    pid_file = tmp_path / "pid"
    configure_child(f"import os, time; os.symlink(str(os.getpid()), {str(pid_file)!r}); time.sleep(600)")
    deadline = time.monotonic() + TIMEOUT_S
    with Derainer(patch_model) as derainer:
        assert_derains(derainer.open_session())
        while not pid_file.is_symlink() and time.monotonic() < deadline:
            time.sleep(0.05)
    join_builds()
    assert not psutil.pid_exists(int(pid_file.readlink().name))


def test_build_engine_command_caches_full_and_encoder_engines(gpu, tmp_path):
    model_path = write_patch_model(tmp_path / "model.onnx", working_side=16)
    assert main(["build-engine", "60x40", "--model", str(model_path)]) == 0
    labels = sorted(path.name.rpartition("-")[0] for path in engines.get_engine_directory().iterdir())
    assert labels == ["64x48-fp16", "64x48-fp16-encoder"]


def test_info_command_lists_gpus(gpu, patch_model, capsys):
    assert main(["info", "--model", str(patch_model)]) == 0
    output = capsys.readouterr().out
    assert "TensorRT 10.3.0 on Fake A, Fake B" in output and "tensorrt at fp16 on Fake A" in output


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("tensorrt", "TensorRT is missing.*pip install tensorrt-cu12"),
        ("pycuda", "PyCUDA does not load.*pip install pycuda"),
        ("8.6.1", r"TensorRT 8\.6\.1 is too old"),
        ("10.2.0.post1", r"TensorRT 10\.2\.0\.post1 is too old"),
        ("no device", "CUDA finds no GPU.*driver"),
    ],
)
def test_missing_dependency_is_named_and_auto_falls_back(gpu, patch_model, monkeypatch, fault, message):
    if fault == "no device":
        gpu.names.clear()
    elif fault[0].isdigit():
        gpu.trt.__version__ = fault
    else:
        monkeypatch.setitem(sys.modules, fault, None)
        monkeypatch.delitem(sys.modules, "pycuda.driver")
    with pytest.raises(BackendError, match=message) as caught:
        Derainer(patch_model, "tensorrt")
    derainer = Derainer(patch_model)
    assert (derainer.backend, derainer.fallback_reason) == ("openvino", str(caught.value))


@pytest.mark.parametrize("gpu_id", [-1, 2])
def test_invalid_gpu_id_lists_valid_ones(gpu, patch_model, gpu_id):
    with pytest.raises(BackendError, match=r"no GPU -?\d; .* 0 \(Fake A\), 1 \(Fake B\)"):
        Derainer(patch_model, "tensorrt", gpu_id=gpu_id)


@pytest.mark.parametrize(("name", "expected"), [("nvidia1", True), ("nvgpu", True), ("nvidiactl", False)])
def test_is_gpu_present_checks_device_files(monkeypatch, tmp_path, name, expected):
    monkeypatch.setattr(device, "DEVICES", tmp_path)
    (tmp_path / name).touch()
    assert device.is_gpu_present() is expected
