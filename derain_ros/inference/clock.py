"""A stream's time, derived from frame timestamps that may be missing, repeated or discontinuous."""

import math

NOMINAL_FRAME_PERIOD_S = 1 / 30  # assumed for a frame whose timestamp is missing or repeated
MAX_GAP_S = 2.5


class StreamClock:
    """Counts seconds from the first frame. It reads no wall clock, so a replay gives the same result."""

    def __init__(self) -> None:
        self._time = 0.0
        self._timestamp = math.nan
        self._skipped_count = 0

    def get_time(self, timestamp: float | None) -> float | None:
        """Return the time of the next frame, or None if it follows a gap or its timestamp goes back."""
        elapsed = math.nan if timestamp is None else timestamp - self._timestamp
        if elapsed == 0 or math.isnan(elapsed):
            elapsed = (self._skipped_count + 1) * NOMINAL_FRAME_PERIOD_S
        return self._time + elapsed if 0 < elapsed <= MAX_GAP_S else None

    def count_skipped_frame(self) -> None:
        self._skipped_count += 1

    def advance(self, timestamp: float | None) -> float | None:
        """Move to the next frame, and return what `get_time` returns for it; None restarts at 0."""
        time = self.get_time(timestamp)
        self._time = time or 0.0
        self._timestamp = math.nan if timestamp is None else timestamp
        self._skipped_count = 0
        return time
