"""Build an engine in a child process.

TensorRT's builder holds the GIL for seconds, retains its memory afterwards, and can crash.
The request and the reply are pickled over the child's standard input and output.
"""

import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress

from derain_ros.inference.backends.tensorrt.builder import MEMORY_HINT, build_plan, import_tensorrt
from derain_ros.inference.backends.tensorrt.device import Gpu
from derain_ros.utils.errors import BackendError, summarize_exception

# The child adopts the parent's module search path, which a launcher may have changed.
_CHILD_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import main; main()"


class BuildProcess:
    """Runs one build at a time."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def build_plan(self, graph: bytes, workspace_size: int, gpu_id: int) -> bytes:
        command = [sys.executable, "-c", _CHILD_PROGRAM, *sys.path]
        # A new session keeps Ctrl-C from the child, which exits when its standard input closes.
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        ) as child:
            self._child = child
            assert child.stdin and child.stdout
            try:
                pickle.dump((graph, workspace_size, gpu_id), child.stdin)
                child.stdin.flush()
                reply = pickle.load(child.stdout)
            except (BrokenPipeError, EOFError, pickle.UnpicklingError):
                with suppress(BrokenPipeError):
                    child.stdin.close()
                reply = f"the TensorRT build process ended with status {child.wait()}; {MEMORY_HINT}"
        if isinstance(reply, str):
            raise BackendError(reply)
        return reply

    def cancel(self) -> None:
        if self._child:
            self._child.kill()


def main() -> None:
    """The child's entry point. It replies with the plan as bytes, or with an error message as str."""
    reply_stream = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # libraries may print
    graph, workspace_size, gpu_id = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    reply: bytes | str
    try:
        with Gpu(gpu_id).push_context():
            reply = build_plan(import_tensorrt(), graph, workspace_size)
    except BackendError as error:
        reply = str(error)
    except Exception as error:
        reply = f"TensorRT cannot build an engine: {summarize_exception(error)}; {MEMORY_HINT}"
    pickle.dump(reply, reply_stream)
    reply_stream.close()


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)
