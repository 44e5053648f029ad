"""Run the node under faults, and check that it does not degrade: python test/soak.py [MINUTES]

It has the six cameras of isolation_scenario.py, the shipped model and the default timeout. Each minute, one
publisher restarts with the other reliability, and one camera's inference fails for 3 s and stalls for 10 s.
Every 23rd frame of a healthy camera is followed by a malformed one. It needs an otherwise idle machine.
"""

import math
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import psutil
from isolation_scenario import HEALTHY_TOPICS, LARGE_SIZE, RATE, STALLED_TOPIC, TOPICS, IsolationScenario
from ros_support import get_faulty_node_command, get_pixels, harness

from derain_ros.ros.camera import get_history_depth
from derain_ros.ros.parameters import PARAMETERS
from derain_ros.synthetic import add_drops, scene

HEIGHT, WIDTH = 180, 320  # small enough that two cores keep up: this tests isolation, not throughput
ROUND_S, LARGE_PERIOD_S = 60, 1.5
FAILURE_INTERVAL_S, STALL_INTERVAL_S, RESTART_TIME_S = (10, 13), (25, 35), 45
MALFORMED_INTERVAL = 23  # frames
TIMEOUT_S = PARAMETERS["timeout_ms"].default / 1000
MAX_MEMORY_GROWTH_MB, MAX_LATENCY_GROWTH = 50, 1.5
LARGE_FRAME_BYTES = math.prod(LARGE_SIZE) * 3
MAX_LARGE_FRAME_COUNT = (
    get_history_depth(PARAMETERS["queue_size"].default) + 1
)  # with the one being published
COLUMNS = [
    "Minute",
    "Healthy frames",
    "Passed through",
    "Misrouted",
    "Longest excess gap ms",
    "Median ms",
    "Memory MB",
    "8K frames held",
]


def measure_memory(node):
    """Return the resident megabytes apart from 8K frames, and the number of those.

    DDS keeps a published frame until it is acknowledged, and never frees that buffer, so the number rises to
    the history depth at most. Each such frame is an anonymous mapping of its own.
    """
    mappings = psutil.Process(node.process.pid).memory_maps(grouped=False)
    large_bytes = sum(
        each.rss for each in mappings if each.path == "[anon]" and each.size >= LARGE_FRAME_BYTES
    )
    return (sum(each.rss for each in mappings) - large_bytes) / 1e6, round(large_bytes / LARGE_FRAME_BYTES)


def run_round(scenario, node, rgb, reliable):
    """Return the round's row of COLUMNS, without the minute."""
    client, failure_path = scenario.client, scenario.fault_directory / "fail"
    cameras = [scenario.cameras[topic] for topic in HEALTHY_TOPICS]
    misrouted_count = 0

    def inject_faults(tick):
        nonlocal misrouted_count
        if tick == FAILURE_INTERVAL_S[0] * RATE:
            failure_path.with_suffix(".new").write_text(str(scenario.make_fields(STALLED_TOPIC)["width"]))
            failure_path.with_suffix(".new").rename(failure_path)
        elif tick == FAILURE_INTERVAL_S[1] * RATE:
            failure_path.unlink()
        elif tick == RESTART_TIME_S * RATE:
            camera = cameras[0]
            client.node.destroy_publisher(camera.publisher)
            camera.publisher = client.create_publisher(camera.publisher.msg_type, camera.topic, reliable)
        if tick % MALFORMED_INTERVAL == 0:
            for camera in cameras:
                fields = scenario.make_fields(camera.topic)
                camera.send(fields | {"data": fields["data"][:100]})
                for output in camera.outputs:
                    pixels = get_pixels(output)[..., :: -1 if output.encoding == "bgr8" else 1]
                    misrouted_count += output.header.frame_id != camera.topic or cv2.PSNR(pixels, rgb) < 15

    scenario.run(ROUND_S, STALL_INTERVAL_S, inject_faults)
    node.raise_if_exited()
    stalled = scenario.cameras[STALLED_TOPIC]
    assert 0 < scenario.count_passed_through(STALLED_TOPIC) < len(stalled.coverages) / 2, "no recovery"
    latencies = [latency for camera in cameras for latency in camera.latencies]
    passed_through_count = sum(map(scenario.count_passed_through, HEALTHY_TOPICS))
    gaps = scenario.get_excess_gaps()
    print("Excess gaps, ms:", {topic: round(1000 * gap) for topic, gap in gaps.items()}, file=sys.stderr)
    gap_ms, latency_ms = max(gaps.values()) * 1000, np.median(latencies) * 1000
    client.spin_for(2 * LARGE_PERIOD_S)  # until the node has published the last 8K frame
    return (
        len(latencies),
        passed_through_count,
        misrouted_count,
        gap_ms,
        latency_ms,
        *measure_memory(node),
    )


def run_soak(minute_count, fault_directory):
    rgb = add_drops(scene.render(0, HEIGHT, WIDTH), np.random.default_rng(0), 0.25)[0]
    command, rows = get_faulty_node_command(fault_directory), []
    with (
        harness.run_node({"input_topics": TOPICS}, command=command) as (client, node),
        IsolationScenario(client, fault_directory, rgb, LARGE_PERIOD_S) as scenario,
    ):
        scenario.wait_until_ready()
        print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
        for minute in range(1, minute_count + 1):
            row = run_round(scenario, node, rgb, reliable=minute % 2 == 0)
            rows.append(row)
            print(f"| {minute} | {' | '.join(f'{value:.0f}' for value in row)} |", flush=True)
        assert node.stop() == 0, node.output
    _, passed_through_counts, misrouted_counts, gap_ms, latency_ms, memory_mb, large_frame_counts = np.array(
        rows
    ).T
    half = len(rows) // 2
    assert not misrouted_counts.any(), "a frame was published on another camera's topic"
    assert not passed_through_counts.any(), "a healthy camera passed through"
    assert gap_ms.max() <= TIMEOUT_S * 1000, "an output gap exceeded timeout_ms plus the frame period"
    assert memory_mb[-1] - memory_mb[half] < MAX_MEMORY_GROWTH_MB, "memory grew"
    assert large_frame_counts.max() <= MAX_LARGE_FRAME_COUNT, "more 8K frames are held than the history depth"
    assert np.median(latency_ms[half:]) < MAX_LATENCY_GROWTH * np.median(latency_ms[:half]), "latency grew"
    print("passed")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        run_soak(max(2, int(sys.argv[1])) if sys.argv[1:] else 10, Path(directory))
