"""The lens state on its own topic and in /diagnostics."""

import numpy as np
import pytest
from ros_support import (
    ERROR,
    LONG_TIMEOUT_PARAMETERS,
    OK,
    WARN,
    RecordingCamera,
    get_pixels,
    harness,
    make_dry_frame,
    make_image_message,
    make_wet_frame,
    run_node,
)

# isort: split
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import Image

SIZE = (48, 96)
FRAME_FACTORIES = {  # by lens state; each takes a seed
    "clear": lambda seed: make_dry_frame(seed, *SIZE),
    "wet": lambda seed: make_wet_frame(seed, *SIZE),
    "blocked": lambda seed: make_dry_frame(seed, *SIZE) // np.array([1, 4, 4], np.uint8),
    "frozen": lambda seed: make_dry_frame(0, *SIZE),
}


@pytest.fixture(scope="module")
def client(patch_model):
    topics = [f"/{name}/image_raw" for name in (*FRAME_FACTORIES, "derain", "monitor", "unstamped")]
    parameters = {"input_topics": topics, "model_path": patch_model, "cameras.monitor.mode": "monitor"}
    with run_node(parameters | LONG_TIMEOUT_PARAMETERS) as (client, _):
        yield client


def test_lens_state_accompanies_each_frame_and_is_the_same_in_monitor_mode(client):
    def make_frame(number):
        frame = make_dry_frame(number, *SIZE)
        if 10 <= number < 30:
            frame[:16, :32] -= 110
        return frame

    statuses, is_changed = {}, {}
    for mode in ("derain", "monitor"):
        camera = RecordingCamera(client, f"/{mode}/image_raw", rate=10)
        reports = client.collect_messages(DiagnosticArray, camera.names.lens_state)
        camera.wait_until_ready(make_dry_frame(), other_outputs=[reports])
        camera.skip_frames(30)  # the gap resets the stream, so both modes probe the same frames
        frames = [make_frame(number) for number in range(60)]
        outputs = [camera.send_and_wait(frame) for frame in frames]
        last_stamp = outputs[-1].header[:2]
        client.wait_until(lambda r=reports, s=last_stamp: r and get_header(r[-1])[:2] == s)
        assert [get_header(report) for report in reports[-60:]] == [output.header[:3] for output in outputs]
        statuses[mode] = [harness.parse_status(*report.status) for report in reports[-60:]]
        is_changed[mode] = [
            not np.array_equal(get_pixels(a), b) for a, b in zip(outputs, frames, strict=True)
        ]
    states = [status["message"] for status in statuses["derain"]]
    assert set(states[:10] + states[50:]) == {"clear"} and set(states[16:30]) == {"wet"}
    assert [status["message"] for status in statuses["monitor"]] == states
    assert all(is_changed["derain"][16:30]) and not any(is_changed["monitor"])
    wet_status = statuses["derain"][29]
    assert float(wet_status["coverage"]) == pytest.approx(1 / 9, abs=0.03)
    assert float(wet_status["coverage_top_left"]) > 0.8 > 0.1 > float(wet_status["coverage_bottom_right"])

    status = client.wait_for_status(
        camera.topic,
        lambda status: status["message"] == "monitoring",
        repeat=lambda: camera.send(make_frame(camera.sent_count)),
    )
    assert float(status["input_rate_hz"]) > 0 and float(status["output_rate_hz"]) > 0
    assert 0 < float(status["latency_median_ms"]) <= float(status["latency_p99_ms"])


def get_header(report):
    return report.header.stamp.sec, report.header.stamp.nanosec, report.header.frame_id


def test_diagnostics_report_lens_state_without_subscribers(client):
    publishers = {state: client.create_publisher(Image, f"/{state}/image_raw") for state in FRAME_FACTORIES}
    seeds = iter(range(10_000))

    def send_frames():
        seed = next(seeds)
        for state, publisher in publishers.items():
            message = make_image_message(FRAME_FACTORIES[state](seed), sec=seed // 10)
            message.header.stamp.nanosec = seed % 10 * 10**8
            publisher.publish(message)

    for state, level, message in [
        ("clear", OK, "idle"),
        ("wet", WARN, "lens too wet to trust"),
        ("blocked", ERROR, "lens blocked"),
        ("frozen", ERROR, "camera frozen"),
    ]:
        status = client.wait_for_status(
            f"/{state}/image_raw",
            lambda status, s=state, m=message: status["lens_state"] == s and status["message"].startswith(m),
            repeat=send_frames,
        )
        assert (status["level"], status["listeners"]) == (level, "0")


def test_node_detects_rain_when_driver_repeats_one_stamp(client):
    topic, seeds = "/unstamped/image_raw", iter(range(10_000))
    publisher = client.create_publisher(Image, topic)
    for state in ("clear", "wet"):
        assert client.wait_for_status(
            topic,
            lambda status, state=state: status["lens_state"] == state,
            repeat=lambda state=state: publisher.publish(
                make_image_message(FRAME_FACTORIES[state](next(seeds)))
            ),
        )
