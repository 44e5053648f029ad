"""Sending a clip through a real node, and measuring the round trip."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from derain_ros.messages.decoder import decode_image
from derain_ros.messages.encoder import encode_image
from derain_ros.testing import harness
from derain_ros.testing.camera_simulator import CameraSimulator, stream_frames
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.errors import DerainError

TOPIC = "/camera/image_raw"
TIMEOUT_MS = 30_000  # a slow machine should show a low rate, not frames that pass through


@dataclass(frozen=True)
class RoundTripReport:
    derained_frames: list[Pixels]
    backend: str
    coverage: float
    output_rate_hz: float
    median_latency_ms: float
    p99_latency_ms: float


def measure_round_trip(
    frames: Sequence[Pixels], rate_hz: float, parameters: Mapping[str, Any]
) -> RoundTripReport:
    """Send `frames` twice: one at a time, to receive every output, then at `rate_hz`, to time them."""
    messages = [encode_image(frame, "rgb8") for frame in frames]
    harness.isolate_dds_domain()
    with harness.run_node({**parameters, "timeout_ms": TIMEOUT_MS}) as (client, _):
        camera = CameraSimulator(client, TOPIC, rate=rate_hz)
        camera.wait_until_ready(messages[0])
        derained_frames = [decode_image(camera.send_and_wait(fields)).pixels for fields in messages]
        coverage = float(np.nanmean(camera.coverages or [np.nan]))
        output_rate_hz = stream_frames([camera], messages, rate_hz)
        status = client.wait_for_status(TOPIC)
    if not camera.latencies:
        raise DerainError(f"no output arrived before the timeout; the node's status is: {status['message']}")
    median_ms, p99_ms = np.percentile(camera.latencies, [50, 99]) * 1000
    backend = f"{status['backend']} ({status['precision']}, {status['device']})"
    return RoundTripReport(derained_frames, backend, coverage, output_rate_hz, median_ms, p99_ms)
