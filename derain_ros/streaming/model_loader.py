"""Loads the model that all cameras share on a background thread, and retries until it has loaded."""

import threading
from collections.abc import Callable

from derain_ros.inference.derainer import Derainer
from derain_ros.streaming.watchdog import BypassKind, BypassReason
from derain_ros.utils.errors import summarize_exception

MIN_RETRY_DELAY_S = 1.0
MAX_RETRY_DELAY_S = 30.0


class ModelLoader:
    def __init__(self, create_derainer: Callable[[], Derainer]) -> None:
        self.derainer: Derainer | None = None
        self.bypass_reason = BypassReason(BypassKind.LOADING, "the model is loading")  # while it is None
        self._create_derainer = create_derainer
        self._stop_event = threading.Event()
        self.thread = threading.Thread(target=self._load_with_retries, name="model loader", daemon=True)

    def stop(self) -> None:
        self._stop_event.set()

    def _load_with_retries(self) -> None:
        retry_delay_s = MIN_RETRY_DELAY_S
        while not self._stop_event.is_set():
            try:
                self.derainer = self._create_derainer()
                return
            except Exception as error:  # no failure may stop the pass-through
                detail = f"the model did not load ({summarize_exception(error)})"
                self.bypass_reason = BypassReason(BypassKind.LOAD_FAILED, detail)
            self._stop_event.wait(retry_delay_s)
            retry_delay_s = min(2 * retry_delay_s, MAX_RETRY_DELAY_S)
