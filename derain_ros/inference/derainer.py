"""Derainer: the public entry point, which loads a model and opens streams and sessions on it."""

import os
import weakref
from typing import Any

from derain_ros.inference.backends.selector import BackendReporter, BackendSelector, BackendStatus
from derain_ros.inference.geometry import Geometry
from derain_ros.inference.result import Result
from derain_ros.inference.session import Session, check_frame
from derain_ros.inference.settings import StreamSettings
from derain_ros.inference.stream import Stream
from derain_ros.model import load_model
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.errors import BackendError


class Derainer(BackendReporter):
    """Removes rain from H×W×3 uint8 RGB frames of any size. It is thread-safe, and calls run in parallel.

    `threads` limits the CPU threads of one inference (0 is all cores); `gpu_id` selects the CUDA device.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        backend: str = "auto",
        precision: str = "auto",
        *,
        threads: int = 0,
        gpu_id: int = 0,
    ) -> None:
        if threads < 0:
            raise BackendError(f"threads is {threads}; give a number of cores, or 0 for all of them")
        self.model = load_model(model_path)
        self._selector = BackendSelector(self.model, backend, precision, threads, gpu_id)
        self._sessions = weakref.WeakSet[Session]()
        self._session = self.open_session()
        self._single_frame_stream = Stream(self._session, StreamSettings())

    @property
    def status(self) -> BackendStatus:  # type: ignore[override]
        return self._selector.status

    def __call__(self, rgb: Pixels) -> Pixels:
        return self.process(rgb).image

    def process(self, rgb: Pixels) -> Result:
        """Derain one frame, independently of any other. The result's arrays belong to the caller."""
        check_frame(rgb)
        result = self._single_frame_stream.process_single(rgb)
        if not result.changed:
            result.image = rgb.copy()
        return result

    def open_stream(self, **settings: Any) -> Stream:
        """Open a stream for one camera. The keywords are the fields of `StreamSettings`."""
        return Stream(self.open_session(), StreamSettings().replace(**settings))

    def open_session(self) -> Session:
        """Open a handle on the model's named outputs, for one camera."""
        session = Session(self._selector)
        self._sessions.add(session)
        return session

    def get_geometry(self, height: int, width: int) -> Geometry:
        return self._session.get_geometry(height, width)

    def prepare(self, height: int, width: int) -> None:
        """Compile for this frame size now rather than on its first frame.

        With backend="tensorrt" this may take minutes. With "auto" it returns when the CPU is ready, and the
        engine is built in the background.
        """
        self._session.prepare(height, width)

    def close(self) -> None:
        """Release the compiled models, and cancel a running engine build."""
        for session in list(self._sessions):
            session.close()
        self._selector.close()

    def __enter__(self) -> "Derainer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
