"""With many cameras, none waits for another.

The bounds are the node's own guarantee, scaled by a long timeout so that they hold on a loaded machine.
test/soak.py checks them at the default timeout.
"""

from isolation_scenario import HEALTHY_TOPICS, STALLED_TOPIC, TOPICS, IsolationScenario
from ros_support import RecordingCamera, get_faulty_node_command, make_wet_frame, run_node, set_parameter


def test_healthy_cameras_stay_derained_beside_8k_resizing_and_stalled_ones(patch_model, tmp_path):
    timeout_s = 6
    parameters = {"input_topics": TOPICS, "model_path": patch_model, "timeout_ms": timeout_s * 1000}
    with (
        run_node(parameters, command=get_faulty_node_command(tmp_path)) as (client, _),
        IsolationScenario(client, tmp_path, make_wet_frame(0, 72, 128), large_period_s=4) as scenario,
    ):
        scenario.wait_until_ready()
        scenario.run(duration_s=8.5, stall_interval_s=(0.5, 8))
        gaps = scenario.get_excess_gaps()
    assert max(gaps.values()) <= timeout_s, gaps
    assert scenario.count_passed_through(STALLED_TOPIC) > 0
    for topic in HEALTHY_TOPICS:
        assert scenario.count_passed_through(topic) == 0
        assert gaps[topic] < gaps[STALLED_TOPIC] / 2


def test_eight_cameras_on_saturated_device_pass_through_rather_than_starve(patch_model, tmp_path):
    """One inference takes a third of the timeout, so a round of all cameras takes 2.7 timeouts."""
    topics = [f"/camera{index}/image_raw" for index in range(8)]
    parameters = {"input_topics": topics, "model_path": patch_model, "timeout_ms": 60_000}
    with run_node(parameters, command=get_faulty_node_command(tmp_path)) as (client, _):
        cameras = [RecordingCamera(client, topic, rate=10) for topic in topics]
        for camera in cameras:
            camera.wait_until_ready()
        assert set_parameter(client, "timeout_ms", 600).successful
        (tmp_path / "slow").touch()
        for camera in cameras:
            camera.send()
        residuals = [camera.get_residual(camera.wait_for_output()) for camera in cameras]
        assert residuals.count({10}) <= 3  # the others were not held for a turn that comes too late
        assert residuals.count({10}) + residuals.count({0}) == 8
        (tmp_path / "slow").unlink()
        assert set_parameter(client, "timeout_ms", 60_000).successful
        assert all(camera.wait_until_ready().is_deraining() for camera in cameras)
