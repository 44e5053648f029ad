"""Publishing and taking serialized messages through rcl itself.

rclpy calls the same functions, but it copies each message once more and holds the GIL throughout, so one
large or blocked transfer would stop every camera.
"""

import ctypes
from typing import Any

import numpy as np
from rclpy.impl.implementation_singleton import rclpy_implementation

_RCL_RET_SUBSCRIPTION_TAKE_FAILED = 401  # no message is available


class _Allocator(ctypes.Structure):
    """rcutils_allocator_t: four functions and their state."""

    _fields_ = (("pointers", ctypes.c_void_p * 5),)


class _SerializedMessage(ctypes.Structure):
    """rmw_serialized_message_t. Publishing does not use the allocator."""

    _fields_ = (
        ("buffer", ctypes.c_void_p),
        ("buffer_length", ctypes.c_size_t),
        ("buffer_capacity", ctypes.c_size_t),
        ("allocator", _Allocator),
    )


_library = ctypes.CDLL(rclpy_implementation.__file__)
_message_pointer = ctypes.POINTER(_SerializedMessage)
_library.rcl_publish_serialized_message.argtypes = (ctypes.c_void_p, _message_pointer, ctypes.c_void_p)
_library.rcl_take_serialized_message.argtypes = (ctypes.c_void_p, _message_pointer, *[ctypes.c_void_p] * 2)
_library.rcutils_uint8_array_fini.argtypes = (_message_pointer,)
_library.rcutils_get_default_allocator.restype = _Allocator
_DEFAULT_ALLOCATOR = _library.rcutils_get_default_allocator()


class _TakenMessage:
    """Owns the buffer that the middleware allocates, and exposes it to NumPy as read-only bytes."""

    def __init__(self) -> None:
        self.message = _SerializedMessage(allocator=_DEFAULT_ALLOCATOR)
        self._free_buffer = _library.rcutils_uint8_array_fini  # module globals may be cleared at exit

    @property
    def __array_interface__(self) -> dict[str, Any]:
        shape, address = (self.message.buffer_length,), self.message.buffer or 0
        return {"version": 3, "typestr": "|u1", "shape": shape, "data": (address, True)}

    def __del__(self) -> None:
        self._free_buffer(self.message)


def publish_serialized(publisher: Any, *parts: Any) -> None:
    """Publish the concatenation of these byte buffers on an rclpy publisher. A single one is not copied."""
    arrays = [np.frombuffer(part, np.uint8) for part in parts]
    serialized = np.concatenate(arrays) if len(arrays) > 1 else arrays[0]  # bytes.join would hold the GIL
    message = _SerializedMessage(serialized.ctypes.data, serialized.size, serialized.size)
    with publisher.handle:
        if status := _library.rcl_publish_serialized_message(publisher.handle.pointer, message, None):
            raise RuntimeError(f"publishing on {publisher.topic_name} failed with rcl status {status}")


def take_serialized(subscription: Any) -> memoryview | None:
    """Return the oldest message of an rclpy subscription, or None if it has none."""
    taken = _TakenMessage()
    with subscription.handle:
        status = _library.rcl_take_serialized_message(subscription.handle.pointer, taken.message, None, None)
    if status == _RCL_RET_SUBSCRIPTION_TAKE_FAILED:
        return None
    if status:
        raise RuntimeError(f"taking a message of {subscription.topic_name} failed with rcl status {status}")
    return np.asarray(taken).data
