"""The real node, with a fault injected for as long as a file of its name is in the directory in argv[1].

load, compile, stall: that step hangs.  fail_load, fail_compile, fail: it raises.
slow: each inference takes 200 ms, and they are serialized as on a saturated device.
A file that holds a number affects only frames of that width. The directory also replaces /dev, and `calls` in
it grows by one byte for each inference. The variable NODE_MODULE selects another program than derain_node.
"""

import os
import sys
import threading
import time
from importlib import import_module
from pathlib import Path

from derain_ros import Derainer
from derain_ros.inference.backends.tensorrt import device
from derain_ros.inference.session import Session

FAULT_DIRECTORY = Path(sys.argv[1])
DEVICE_LOCK = threading.Lock()


def is_injected(fault, width=None):
    try:
        return (FAULT_DIRECTORY / fault).read_text() in ("", str(width))
    except FileNotFoundError:
        return False


def inject_faults(hang_fault, error_fault, width=None):
    while is_injected(hang_fault, width):
        (FAULT_DIRECTORY / "hanging").touch()
        time.sleep(0.01)
    if is_injected(error_fault, width):
        raise RuntimeError("injected")


def create_derainer(**options):
    inject_faults("load", "fail_load")
    return Derainer(**options)


def prepare_session(session, height, width, prepare=Session.prepare):
    inject_faults("compile", "fail_compile", width)
    prepare(session, height, width)


def run_session(session, rgb, *args, run=Session.run, **options):
    with (FAULT_DIRECTORY / "calls").open("a") as calls:
        calls.write(".")
    inject_faults("stall", "fail", rgb.shape[1])
    if is_injected("slow", rgb.shape[1]):
        with DEVICE_LOCK:
            time.sleep(0.2)
    return run(session, rgb, *args, **options)


Session.prepare, Session.run = prepare_session, run_session
device.DEVICES = FAULT_DIRECTORY
program = import_module(os.environ.get("NODE_MODULE", "derain_ros.ros.derain_node"))
sys.exit(program.main(sys.argv[2:], derainer_class=create_derainer))
