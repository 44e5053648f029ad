"""The drop-oldest queue, and the statistics of its frames."""

import math
import random

import pytest

from derain_ros.streaming.scheduler import FORWARDING_QUEUE_SIZE, MAX_DROPPED_PACKET_COUNT, FrameScheduler
from derain_ros.streaming.statistics import Event, FrameStatistics


def create_busy_scheduler(queue_size):
    scheduler = FrameScheduler(queue_size)
    frames = scheduler.iterate_frames()
    scheduler.submit("in progress")
    next(frames)
    return scheduler, frames


def test_scheduler_drops_oldest_frame():
    scheduler, frames = create_busy_scheduler(2)
    assert [scheduler.submit(index) for index in range(5)] == [False, False, True, True, True]
    assert [(each.frame, each.dropped_packets) for each in (next(frames), next(frames))] == [(3, []), (4, [])]


def test_scheduler_keeps_frames_behind_probe_of_forwarding_camera():
    scheduler, frames = create_busy_scheduler(1)
    scheduler.record_frame(was_forwarded=True)
    scheduler.record_frame(was_forwarded=False)
    is_dropped = [scheduler.submit(index) for index in range(FORWARDING_QUEUE_SIZE + 1)]
    assert is_dropped == [False] * FORWARDING_QUEUE_SIZE + [True]
    assert next(frames).frame == 1


def test_scheduler_restores_queue_size_after_two_decoded_frames():
    scheduler, _frames = create_busy_scheduler(1)
    for was_forwarded in (True, False, False):
        scheduler.record_frame(was_forwarded)
    assert [scheduler.submit(index) for index in range(2)] == [False, True]


def test_scheduler_does_not_count_frame_for_idle_consumer_as_queued():
    scheduler = FrameScheduler(1)
    assert [scheduler.submit(index) for index in range(3)] == [False, False, True]


def test_scheduler_releases_lock_while_frame_is_processed():
    scheduler, _frames = create_busy_scheduler(1)
    with pytest.raises(RuntimeError, match="un-acquired lock"):
        scheduler.condition.notify()


def test_scheduler_stop_ends_iteration_with_frames_queued():
    scheduler, frames = create_busy_scheduler(1)
    scheduler.submit(0)
    scheduler.stop()
    assert list(frames) == []


@pytest.mark.parametrize("seed", range(10))
def test_scheduler_hands_every_video_packet_to_decoder_in_order(seed):
    rng = random.Random(seed)
    scheduler, frames = create_busy_scheduler(rng.randint(1, 4))
    submitted_count = queued_count = 0
    decoded = []
    for step in range(304):
        if step < 300 and rng.random() < 0.7:
            queued_count += not scheduler.submit(submitted_count, is_video_packet=True)
            submitted_count += 1
        elif queued_count:
            scheduled = next(frames)
            queued_count -= 1
            decoded += [*scheduled.dropped_packets, scheduled.frame]
    assert decoded == list(range(submitted_count))


def test_scheduler_bounds_packet_backlog_and_marks_gap():
    scheduler, frames = create_busy_scheduler(1)
    for index in range(MAX_DROPPED_PACKET_COUNT + 4):
        scheduler.submit(index, is_video_packet=True)
    scheduled = next(frames)
    assert scheduled.has_packet_gap
    assert scheduled.dropped_packets == [scheduled.frame - 2, scheduled.frame - 1]


def test_statistics_cover_last_three_snapshots():
    now = 0.0
    statistics = FrameStatistics(lambda: now)
    for second in range(6):
        now += 0.5
        statistics.count_event(Event.RECEIVED, count=10 * second)
        statistics.record_output(second / 1000, math.nan)
        now += 0.5
        snapshot = statistics.take_snapshot()
    assert snapshot.total_counts[Event.RECEIVED] == 150 and snapshot.get_rate(Event.RECEIVED) == 40
    assert (snapshot.latency_median_ms, snapshot.latency_p99_ms) == (4, 5)
    assert math.isnan(snapshot.inference_median_ms)
