import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_models import CPU_BACKENDS, compute_toy_output, make_random_image

from derain_ros import BackendError, Derainer, FrameError, ModelError
from derain_ros.inference.backends import disk_cache
from derain_ros.inference.backends.base import MAX_CACHED_MODELS
from derain_ros.inference.backends.openvino import OpenVINOBackend, import_openvino
from derain_ros.model import SHIPPED, get_int8_path


@pytest.fixture(scope="module", params=CPU_BACKENDS)
def derainer(request, toy_model):
    with Derainer(toy_model, request.param) as derainer:
        yield derainer


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(1, 70), st.integers(1, 70))
def test_process_handles_any_size(derainer, height, width):
    frame = make_random_image(height, width)
    result = derainer.process(frame)
    wet = frame[..., 0] < 128
    assert np.array_equal(result.image, compute_toy_output(frame))
    assert np.array_equal(result.mask, wet * 255)
    assert result.coverage == pytest.approx(wet.mean())


@pytest.mark.parametrize("size", [(1080, 1920), (897, 1001), (1400, 1350)])
def test_process_preserves_detail_of_downscaled_frame(derainer, size):
    frame = make_random_image(*size) // 4 + 150
    frame[300:500, 400:700] -= 140
    result = derainer.process(frame)
    assert np.array_equal(result.image[310:490, 410:690], frame[310:490, 410:690] + 10)
    assert np.array_equal(result.image[result.mask == 0], frame[result.mask == 0])
    assert result.mask.shape == size
    assert result.coverage == pytest.approx(200 * 300 / np.prod(size), rel=0.05)


def test_process_returns_owned_arrays_and_preserves_input(derainer):
    frame = make_random_image(32, 32)
    frame.flags.writeable = False
    first = derainer.process(frame)
    derainer.process(make_random_image(32, 32, seed=1))
    assert np.array_equal(first.image, compute_toy_output(make_random_image(32, 32)))
    assert np.array_equal(first.mask > 0, frame[..., 0] < 128)
    assert first.image.flags.writeable


def test_call_accepts_strided_view(derainer):
    view = make_random_image(40, 60)[::-2, 3::2, ::-1]
    assert np.array_equal(derainer(view), compute_toy_output(view))


def test_call_is_thread_safe_with_more_sizes_than_cache(derainer):
    frames = [make_random_image(4 + 4 * (n % (MAX_CACHED_MODELS + 2)), 24, seed=n) for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for frame, image in zip(frames, pool.map(derainer, frames), strict=True):
            assert np.array_equal(image, compute_toy_output(frame))


def assert_one_line(error, *words):
    message = str(error.value)
    assert "\n" not in message
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (None, ["NoneType", "uint8 RGB"]),
        (np.zeros((4, 4), np.uint8), ["(4, 4)", "H×W×3"]),
        (np.zeros((4, 4, 4), np.uint8), ["(4, 4, 4)", "H×W×3"]),
        (np.zeros((4, 4, 3), np.float32), ["float32", "uint8"]),
        (np.zeros((0, 4, 3), np.uint8), ["empty"]),
        (np.broadcast_to(np.uint8(0), (9000, 9000, 3)), ["9000×9000", "scale it down"]),
    ],
)
def test_call_rejects_invalid_array(derainer, frame, words):
    with pytest.raises(FrameError) as error:
        derainer(frame)
    assert_one_line(error, *words)


@pytest.mark.parametrize("content", [None, b"", b"not a model", SHIPPED.read_bytes()[:100_000]], ids=range(4))
def test_derainer_rejects_missing_or_corrupt_model(tmp_path, content):
    if content is not None:
        (tmp_path / "mine.onnx").write_bytes(content)
    with pytest.raises(ModelError) as error:
        Derainer(tmp_path / "mine.onnx")
    assert_one_line(error, "mine.onnx", "derain-train export")


@pytest.mark.parametrize("length", [None, 100_000, 0], ids=["other weights", "truncated", "empty"])
def test_derainer_ignores_unusable_int8_variant(toy_model, tmp_path, length):
    path, frame = tmp_path / "generator.onnx", make_random_image(8, 8)
    path.write_bytes(toy_model.read_bytes())
    get_int8_path(path).write_bytes(get_int8_path(SHIPPED).read_bytes()[:length])
    derainer = Derainer(path)
    assert np.array_equal(derainer(frame), compute_toy_output(frame))
    assert derainer.backend == "openvino" and derainer.precision != "int8"
    with pytest.raises(BackendError, match=r"generator\.int8\.onnx"):
        Derainer(path, "openvino", "int8")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"backend": "cuda"}, ["'cuda'", "openvino"]),
        ({"precision": "half"}, ["'half'", "fp16"]),
        ({"backend": "onnxruntime", "precision": "bf16"}, ["onnxruntime", "fp32"]),
        ({"threads": -1}, ["threads"]),
    ],
)
def test_derainer_rejects_invalid_argument(arguments, words):
    with pytest.raises(BackendError) as error:
        Derainer(**arguments)
    assert_one_line(error, *words)


def test_missing_backend_is_named_and_auto_falls_back(monkeypatch, toy_model):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(BackendError) as error:
        Derainer(toy_model, "openvino")
    assert_one_line(error, "pip install openvino")
    assert Derainer(toy_model).backend == "onnxruntime"


def test_derainer_imports_no_unneeded_library():
    unneeded = {"torch", "rclpy", "av", "PIL", "scipy", "simplejpeg"}
    program = f"import sys, derain_ros; derain_ros.Derainer(); print({unneeded} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


def test_auto_falls_back_when_openvino_cannot_compile(monkeypatch, toy_model):
    monkeypatch.setattr(OpenVINOBackend, "_compile", lambda *_: 1 / 0)
    derainer, frame = Derainer(toy_model), make_random_image(8, 8)
    assert np.array_equal(derainer(frame), compute_toy_output(frame))
    assert derainer.backend == "onnxruntime" and "division by zero" in derainer.fallback_reason


@pytest.fixture
def compile_calls(monkeypatch, tmp_path):
    """Records OpenVINO's compilations, starting from an empty cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    calls, core_class = [], import_openvino().Core
    compile_model = core_class.compile_model
    monkeypatch.setattr(core_class, "compile_model", lambda *args: calls.append(1) or compile_model(*args))
    return calls


def test_sizes_that_pad_alike_share_one_compiled_model(compile_calls, toy_model):
    derainer = Derainer(toy_model, "openvino")
    for size in [(8, 12), (5, 9), (7, 10)]:
        frame = make_random_image(*size)
        assert np.array_equal(derainer(frame), compute_toy_output(frame))
    assert len(compile_calls) == 1


def test_openvino_cache_is_reused_unless_corrupt(compile_calls, toy_model, tmp_path):
    frame = make_random_image(8, 8)
    for is_corrupt, expected_count in [(False, 1), (False, 1), (True, 2), (False, 2)]:
        if is_corrupt:
            (path,) = tmp_path.rglob("*.blob")
            path.write_bytes(path.read_bytes().replace(np.float32(10).tobytes(), np.float32(20).tobytes()))
        assert np.array_equal(Derainer(toy_model, "openvino")(frame), compute_toy_output(frame))
        assert len(compile_calls) == expected_count


def test_disk_cache_deletes_least_recently_used_files(monkeypatch, tmp_path):
    monkeypatch.setattr(disk_cache, "MAX_FILE_COUNT", 2)
    files = [disk_cache.CacheFile(tmp_path, "model", ".blob", key) for key in (b"a", b"b", b"c")]
    for index, file in enumerate(files[:2]):
        file.write(b"content")
        os.utime(file.path, (index, index))
    files[0].read()
    files[2].write(b"content")
    assert [file.read() for file in files] == [b"content", None, b"content"]


@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_threads_stay_within_affinity_mask(toy_model, backend):
    core = min(os.sched_getaffinity(0))
    program = f"""
import os, numpy, derain_ros
derainer = derain_ros.Derainer({str(toy_model)!r}, {backend!r})
derainer(numpy.zeros((64, 64, 3), numpy.uint8))
print(set().union(*(os.sched_getaffinity(int(thread)) for thread in os.listdir("/proc/self/task"))))
"""
    command = ["taskset", "-c", str(core), sys.executable, "-c", program]
    assert subprocess.check_output(command, text=True).strip() == str({core})


# Without the backend's own first call, the threads deadlock in `to_dtype`. It must be a new process.
CONCURRENT_FIRST_USE_PROGRAM = """
import sys, threading, numpy
from concurrent.futures import ThreadPoolExecutor
from derain_ros import Derainer
derainer, barrier = Derainer(sys.argv[1], "openvino"), threading.Barrier(4)
import openvino

def process_first_frame(width):
    barrier.wait()
    openvino.Type.u8.to_dtype()
    return derainer(numpy.zeros((8, width, 3), numpy.uint8)).max()

print(*ThreadPoolExecutor(4).map(process_first_frame, (8, 8, 16, 24)))
"""


def test_concurrent_first_use_of_openvino_does_not_deadlock(toy_model):
    command = [sys.executable, "-c", CONCURRENT_FIRST_USE_PROGRAM, toy_model]
    assert subprocess.check_output(command, text=True, timeout=60).split() == ["10"] * 4
