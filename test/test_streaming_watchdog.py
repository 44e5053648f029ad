"""The watchdog's transitions, on an injected clock."""

import random

import pytest

from derain_ros.streaming.watchdog import COMPILE_RETRY_DELAY_S, BypassKind, State, Watchdog

SIZE = (720, 1280)


class FakeClock:
    now = 100.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def watchdog(clock):
    return Watchdog(1000, clock)


@pytest.fixture
def stalled_watchdog(watchdog, clock):
    watchdog.start_job(SIZE, False, clock.now)
    clock.now += 1
    watchdog.check_timeout(False)
    return watchdog


def test_watchdog_waits_for_inference_until_deadline_even_with_full_queue(watchdog, clock):
    watchdog.start_job(SIZE, False, clock.now)
    clock.now += 0.8
    assert watchdog.check_timeout(is_queue_full=True) == pytest.approx(0.1)
    assert watchdog.bypass_reason is None
    watchdog.finish_job()
    clock.now += 10
    watchdog.check_timeout(False)
    assert watchdog.state is State.IDLE


def test_watchdog_reports_stall_as_error(stalled_watchdog):
    reason = stalled_watchdog.bypass_reason
    assert reason.kind is BypassKind.STALLED and reason.is_error and "timeout_ms (1000)" in reason.detail


def test_watchdog_deadline_includes_decoding_and_compiling(watchdog, clock):
    watchdog.start_job(SIZE, True, frame_start_time=clock.now - 0.3)
    clock.now += 0.4
    assert watchdog.finish_compile()
    assert watchdog.check_timeout(False) == pytest.approx(0.2)


def test_watchdog_recovers_only_after_timely_probe(stalled_watchdog, clock):
    stalled_watchdog.finish_job()  # the late result
    for duration, expected_state in [(2.0, State.STALLED), (0.95, State.STALLED), (0.5, State.IDLE)]:
        stalled_watchdog.start_job(SIZE, False, clock.now)
        assert stalled_watchdog.check_timeout(False) == 0  # no frame waits for a probe
        clock.now += duration
        stalled_watchdog.finish_job()
        assert stalled_watchdog.state is expected_state


def test_watchdog_backs_off_after_late_probe_only(stalled_watchdog, clock):
    stalled_watchdog.finish_job()
    assert stalled_watchdog.may_start_job(False, clock.now)
    assert not stalled_watchdog.may_start_job(False, clock.now - 1)  # decoding has used up the timeout
    stalled_watchdog.start_job(SIZE, False, clock.now)
    clock.now += 1
    stalled_watchdog.finish_job()
    clock.now += 2.9
    assert not stalled_watchdog.may_start_job(False, clock.now)
    clock.now += 0.2
    assert stalled_watchdog.may_start_job(False, clock.now)


def test_watchdog_delays_next_compile_but_not_compiled_size(watchdog, clock):
    watchdog.start_job(SIZE, True, clock.now)
    clock.now += 600
    watchdog.check_timeout(False)
    watchdog.finish_job()
    assert watchdog.may_start_job(False, clock.now) and not watchdog.may_start_job(True, clock.now)
    watchdog.start_job(SIZE, False, clock.now)  # a frame benefits from the compile
    watchdog.finish_job()
    assert watchdog.may_start_job(True, clock.now)


def test_watchdog_applies_new_timeout_to_waiting_frame(watchdog, clock):
    watchdog.start_job(SIZE, False, clock.now)
    clock.now += 0.2
    watchdog.timeout_ms = 100
    assert watchdog.check_timeout(False) == 0 and watchdog.state is State.STALLED


@pytest.mark.parametrize(
    ("elapsed", "is_queue_full", "is_released"),
    [(0.01, True, False), (0.06, True, True), (0.8, False, False), (0.95, False, True)],
)
def test_watchdog_releases_frame_from_compile(watchdog, clock, elapsed, is_queue_full, is_released):
    watchdog.start_job(SIZE, True, clock.now)
    clock.now += elapsed
    assert (watchdog.check_timeout(is_queue_full) == 0) == is_released
    if is_released:
        assert "compiled for 1280×720" in watchdog.bypass_reason.detail
        assert not watchdog.bypass_reason.is_error
    clock.now += 600 * is_released
    assert watchdog.finish_compile() != is_released
    watchdog.finish_job()
    assert watchdog.state is State.IDLE


def test_watchdog_retries_failed_compile_after_delay(watchdog, clock):
    watchdog.start_job(SIZE, True, clock.now)
    reason = watchdog.fail_compile("out of memory")
    watchdog.finish_job()
    assert reason.is_error and "out of memory" in reason.detail
    clock.now += COMPILE_RETRY_DELAY_S - 1
    assert watchdog.get_compile_failure(SIZE) == reason
    assert watchdog.get_compile_failure((480, 640)) is None
    clock.now += 2
    assert watchdog.get_compile_failure(SIZE) is None


@pytest.mark.parametrize("seed", range(10))
def test_watchdog_never_holds_frame_past_timeout(watchdog, clock, seed):
    rng = random.Random(seed)
    for _ in range(200):
        frame_start_time, needs_compile = clock.now, rng.random() < 0.3
        watchdog.start_job(SIZE, needs_compile, frame_start_time)
        for step in (watchdog.finish_compile, watchdog.finish_job)[not needs_compile :]:
            clock.now += rng.expovariate(3)
            remaining = watchdog.check_timeout(rng.random() < 0.5)
            assert (remaining == 0) == (watchdog.bypass_reason is not None)
            assert remaining == 0 or clock.now + remaining < frame_start_time + 1
            step()
