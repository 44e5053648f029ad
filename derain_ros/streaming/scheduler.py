"""One camera's drop-oldest queue, between the subscription's callback and the camera's thread."""

import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Frame = TypeVar("Frame")

MAX_DROPPED_PACKET_COUNT = 120  # a decoder that lags further restarts at the next keyframe
FORWARDING_QUEUE_SIZE = 4


@dataclass
class ScheduledFrame(Generic[Frame]):
    frame: Frame
    is_video_packet: bool
    dropped_packets: list[Frame] = field(default_factory=list)  # to be fed to the decoder before `frame`
    has_packet_gap: bool = False  # packets before `dropped_packets` were discarded


class FrameScheduler(Generic[Frame]):
    """Each submitted frame is either yielded once, in order, or reported as dropped.

    `condition` guards only the queue: no frame is processed while it is held. It is notified on every
    submission, so the consumer can also wait on it for the queue to fill.
    """

    def __init__(self, queue_size: int) -> None:
        self.condition = threading.Condition()
        self.is_stopped = False
        self._queue_size = queue_size
        self._queue: deque[ScheduledFrame[Frame]] = deque()
        self._is_consumer_busy = False
        self._forwarded_flags: deque[bool] = deque(maxlen=2)  # of the latest frames

    @property
    def is_full(self) -> bool:
        """Whether the next submission drops a frame. The frame that is being processed is not queued."""
        min_queue_size = FORWARDING_QUEUE_SIZE if any(self._forwarded_flags) else 0
        return len(self._queue) + self._is_consumer_busy > max(self._queue_size, min_queue_size)

    def record_frame(self, was_forwarded: bool) -> None:
        """Record whether the consumer forwarded its frame without decoding it.

        The frames that queue up behind a dry camera's probe are forwarded in about a millisecond each, so
        dropping them would save nothing. Two decoded frames in a row restore `queue_size`.
        """
        with self.condition:
            self._forwarded_flags.append(was_forwarded)

    def submit(self, frame: Frame, is_video_packet: bool = False) -> bool:
        """Queue `frame` without blocking. Return whether the oldest frame was dropped to make room."""
        with self.condition:
            was_full = self.is_full
            self._queue.append(ScheduledFrame(frame, is_video_packet))
            if was_full:
                self._drop_oldest()
            self.condition.notify_all()
            return was_full

    def iterate_frames(self) -> Iterator[ScheduledFrame[Frame]]:
        """Yield frames to the one consumer, blocking while the queue is empty, until `stop` is called."""
        while True:
            with self.condition:
                self._is_consumer_busy = False
                self.condition.wait_for(lambda: self._queue or self.is_stopped)
                if self.is_stopped:
                    return
                self._is_consumer_busy = True
                scheduled = self._queue.popleft()
            yield scheduled

    def stop(self) -> None:
        with self.condition:
            self.is_stopped = True
            self.condition.notify_all()

    def _drop_oldest(self) -> None:
        dropped = self._queue.popleft()
        successor = self._queue[0]
        if dropped.is_video_packet:  # later packets refer to it
            dropped.dropped_packets.append(dropped.frame)
        if len(dropped.dropped_packets) > MAX_DROPPED_PACKET_COUNT:
            successor.has_packet_gap = True
        else:
            successor.dropped_packets = dropped.dropped_packets
            successor.has_packet_gap = dropped.has_packet_gap
