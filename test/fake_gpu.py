"""A strict fake of PyCUDA and of TensorRT's runtime, which executes engines on ONNX Runtime.

Work is queued until its stream is synchronized, and new memory contains garbage. A call with no context,
a wrong size, a freed address or pageable memory is recorded in `violations`, even from a destructor.
"""

import itertools
import threading
import weakref
from collections import Counter
from types import ModuleType, SimpleNamespace

import numpy as np

from derain_ros.inference.backends.onnxruntime import import_onnxruntime


class CudaError(Exception):
    pass


def run_graph(graph, frame, gate=None):
    """Return the named outputs of a serialized ONNX graph for one frame."""
    session = create_cpu_session(graph)
    inputs = {
        tensor.name: {"frame": frame, "gate": gate}[tensor.name][None] for tensor in session.get_inputs()
    }
    outputs = zip(session.get_outputs(), session.run(None, inputs), strict=True)
    return {tensor.name: batch[0] for tensor, batch in outputs}


def write_fake_modules(directory, setup=""):
    """Write modules that give a child process its own FakeGpu, `gpu`, and run the statement `setup`."""
    program = f"import sys, fake_gpu\ngpu = fake_gpu.FakeGpu()\nsys.modules.update(gpu.modules)\n{setup}\n"
    for name in ("tensorrt", "pycuda"):
        (directory / f"{name}.py").write_text(program)


def create_cpu_session(graph):
    ort = import_onnxruntime()
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class FakeGpu:
    def __init__(self):
        self.names = ["Fake A", "Fake B"]
        self.violations = []
        self.calls = Counter()
        self.transient_faults = {}  # call -> how many times it succeeds before it fails once
        self.persistent_faults = set()  # calls that always fail
        self.hooks = {}  # call -> a function that runs before it
        self.memory_pool_limits = {}
        self.downloaded_byte_count = 0
        self.live_resources = Counter()
        self.memory = {}  # address -> (device, bytes)
        self.page_locked = set()
        self.streams = {}  # handle -> (device, queued work)
        self.plan_header = b"plan 1"  # the runtime rejects a plan with another header
        self._addresses = itertools.count(0x7000_0000, 0x1000_0000)
        self._thread = threading.local()
        self.cuda, self.trt = _create_pycuda_driver(self), _create_tensorrt(self)
        pycuda = _create_module("pycuda", driver=self.cuda)
        self.modules = {"pycuda": pycuda, "pycuda.driver": self.cuda, "tensorrt": self.trt}

    @property
    def stack(self):
        """The calling thread's pushed contexts."""
        return vars(self._thread).setdefault("stack", [])

    def require(self, condition, violation):
        if not condition:
            self.violations.append(violation)
            raise CudaError(violation)

    def begin_call(self, call, device=None):
        """Check the context of a call, and return whether it succeeds."""
        self.require(self.stack and device in (None, self.stack[-1]), f"{call} outside its context")
        self.calls[call] += 1
        self.hooks.get(call, lambda: None)()
        if call in self.transient_faults:
            self.transient_faults[call] -= 1
            return self.transient_faults[call] != -1
        return call not in self.persistent_faults

    def begin_driver_call(self, call, device=None):
        if not self.begin_call(call, device):
            raise CudaError(f"{call} failed: out of memory")

    def track_resource(self, resource, kind, on_release=lambda: None):
        """Track a resource that must be freed in its own context, with no work queued on this thread."""
        device = self.stack[-1]
        self.live_resources[kind] += 1

        def release():
            self.live_resources[kind] -= 1
            if self.stack[-1:] != [device]:
                self.violations.append(f"{kind} freed outside its context")
            if vars(self._thread).get("has_queued_work"):
                self.violations.append(f"{kind} freed with work still queued")
            on_release()

        weakref.finalize(resource, release).atexit = False
        return resource

    def allocate_address(self):
        return next(self._addresses)

    def get_device_memory(self, address, size):
        self.require(address in self.memory, "an address that is not allocated")
        device, content = self.memory[address]
        self.require(device == self.stack[-1], "memory of another device")
        self.require(content.size >= size, f"{size} bytes used of an allocation of {content.size}")
        return content[:size]

    def enqueue(self, handle, work):
        self.require(handle in self.streams and self.streams[handle][0] == self.stack[-1], "a foreign stream")
        self.streams[handle][1].append(work)
        self._thread.has_queued_work = True


def _create_module(name, **members):
    module = ModuleType(name)
    vars(module).update(members)
    return module


def _create_pycuda_driver(gpu):
    def init():
        if not gpu.names:
            raise CudaError("cuInit failed: no CUDA-capable device is detected")
        gpu.calls["init"] += 1

    class Device:
        multiprocessor_count = 8

        def __init__(self, index):
            gpu.require(0 <= index < self.count(), "invalid device ordinal")
            self._index = index

        @staticmethod
        def count():
            gpu.require(gpu.calls["init"], "the driver is not initialized")
            return len(gpu.names)

        def name(self):
            return gpu.names[self._index]

        def compute_capability(self):
            return (8, 7)

        def retain_primary_context(self):
            return SimpleNamespace(push=lambda: gpu.stack.append(self._index), pop=lambda: gpu.stack.pop())

    class Stream:
        def __init__(self):
            gpu.begin_driver_call("Stream")
            self.handle = handle = gpu.allocate_address()
            gpu.streams[handle] = (gpu.stack[-1], [])
            gpu.track_resource(self, "stream", lambda: gpu.streams.pop(handle))

        def synchronize(self):
            device, queued = gpu.streams[self.handle]
            while queued:
                queued.pop(0)()
            gpu._thread.has_queued_work = False
            gpu.begin_driver_call("synchronize", device)

    class Allocation:
        def __init__(self, size):
            gpu.begin_driver_call("mem_alloc")
            self._address = address = gpu.allocate_address()
            gpu.memory[address] = (gpu.stack[-1], np.full(size, 0xAB, np.uint8))
            gpu.track_resource(self, "device memory", lambda: gpu.memory.pop(address))

        def __int__(self):
            return self._address

    def pagelocked_empty(shape, dtype):
        gpu.begin_driver_call("pagelocked_empty")
        array = np.full(shape, 0xCD, dtype)
        gpu.page_locked.add(address := array.ctypes.data)
        return gpu.track_resource(array, "page-locked memory", lambda: gpu.page_locked.remove(address))

    def copy(call, host, device, stream, transfer):
        gpu.begin_driver_call(call)
        gpu.require(host.ctypes.data in gpu.page_locked, "an asynchronous copy with pageable memory")
        gpu.require(host.flags.c_contiguous, "a copy with a strided buffer")
        gpu.downloaded_byte_count += host.nbytes * (call == "dtoh")
        ends = host.reshape(-1).view(np.uint8), gpu.get_device_memory(int(device), host.nbytes)
        gpu.enqueue(stream.handle, lambda: transfer(*ends))

    return _create_module(
        "pycuda.driver",
        Error=CudaError,
        init=init,
        Device=Device,
        Stream=Stream,
        mem_alloc=Allocation,
        pagelocked_empty=pagelocked_empty,
        memcpy_htod_async=lambda to, host, stream: copy(
            "htod", host, to, stream, lambda h, d: np.copyto(d, h)
        ),
        memcpy_dtoh_async=lambda host, source, stream: copy("dtoh", host, source, stream, np.copyto),
    )


def _create_tensorrt(gpu):
    class ILogger:
        ERROR = 1

    class Parser:
        def __init__(self, network, logger):
            self._network = network

        def parse(self, graph):
            self._network.graph = graph
            return True

    class LoggingObject:
        def __init__(self, logger):
            self._logger = logger
            if not gpu.begin_call(type(self).__name__):
                logger.log(ILogger.ERROR, "CUDA initialization failure with error: 35")
                raise TypeError("pybind11::init(): factory function returned nullptr")

    class Builder(LoggingObject):
        def create_network(self, flags):
            gpu.require(flags == 1 << 1, "a weakly typed network")
            return SimpleNamespace()

        def create_builder_config(self):
            return SimpleNamespace(
                clear_flag=lambda flag: None, set_memory_pool_limit=gpu.memory_pool_limits.__setitem__
            )

        def build_serialized_network(self, network, config):
            if not gpu.begin_call("build"):
                return self._logger.log(ILogger.ERROR, "Error Code 2:\nOutOfMemory")
            return memoryview(gpu.plan_header + network.graph)

    class Runtime(LoggingObject):
        def deserialize_cuda_engine(self, plan):
            if gpu.begin_call("deserialize") and plan.startswith(gpu.plan_header):
                return gpu.track_resource(Engine(plan.removeprefix(gpu.plan_header)), "engine")
            return self._logger.log(ILogger.ERROR, "Serialization assertion failed")

    class Engine:
        def __init__(self, graph):
            self.device, self.session = gpu.stack[-1], create_cpu_session(graph)
            self.inputs = {
                tensor.name: np.zeros(tensor.shape, np.uint8) for tensor in self.session.get_inputs()
            }
            self.output_names = [tensor.name for tensor in self.session.get_outputs()]
            outputs = zip(self.output_names, self.session.run(None, self.inputs), strict=True)
            self.tensors = self.inputs | dict(outputs)
            self.num_io_tensors = len(self.tensors)

        def get_tensor_name(self, index):
            return list(self.tensors)[index]

        def get_tensor_shape(self, name):
            return self.tensors[name].shape

        def create_execution_context(self):
            return (
                gpu.track_resource(Execution(self), "execution")
                if gpu.begin_call("execution", self.device)
                else None
            )

    class Execution:
        def __init__(self, engine):
            self._engine, self._addresses = engine, {}

        def set_tensor_address(self, name, address):
            gpu.require(name in self._engine.tensors and type(address) is int, f"cannot bind {name}")
            self._addresses[name] = address
            return True

        def execute_async_v3(self, stream_handle):
            if not gpu.begin_call("execute", self._engine.device):
                return False
            engine = self._engine
            gpu.require(len(set(self._addresses.values())) == engine.num_io_tensors, "unbound tensors")
            buffers = {
                name: gpu.get_device_memory(self._addresses[name], tensor.nbytes)
                .view(tensor.dtype)
                .reshape(tensor.shape)
                for name, tensor in engine.tensors.items()
            }

            def infer():
                outputs = engine.session.run(None, {name: buffers[name] for name in engine.inputs})
                for name, output in zip(engine.output_names, outputs, strict=True):
                    buffers[name][:] = output

            gpu.enqueue(stream_handle, infer)
            return True

    return _create_module(
        "tensorrt",
        __version__="10.3.0",
        ILogger=ILogger,
        NetworkDefinitionCreationFlag=SimpleNamespace(EXPLICIT_BATCH=0, STRONGLY_TYPED=1),
        BuilderFlag=SimpleNamespace(TF32=6),
        MemoryPoolType=SimpleNamespace(WORKSPACE="workspace", TACTIC_DRAM="tactic_dram"),
        Builder=Builder,
        OnnxParser=Parser,
        Runtime=Runtime,
    )
