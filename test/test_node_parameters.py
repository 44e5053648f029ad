"""The node's parameters and names, at start and at run time."""

import math
import re
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from camera_frames import make_raw_frame
from ros_support import (
    LONG_TIMEOUT_PARAMETERS,
    RecordingCamera,
    get_parameters,
    get_pixels,
    get_stamps,
    harness,
    make_image_message,
    make_wet_frame,
    run_node,
    set_parameter,
)

from derain_ros.ros.launch_topics import list_rviz_remappings
from derain_ros.ros.parameters import (
    EXIT_CONFIG_ERROR,
    LAUNCH_PARAMETERS,
    PARAMETERS,
    derive_camera_names,
    parse_launch_arguments,
    should_respawn,
)
from derain_ros.utils.errors import DerainError

# isort: split
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image

ROOT = Path(__file__).parents[1]
PARAMETER_FILE = """
derain_node:
  ros__parameters:
    input_topics: [/front/image_raw, /rear/image_raw, /side/image_raw]
    cameras:
      side: {mode: monitor}
      roof: {mode: monitor}
    front.enabled: false
    input_topic: /a
    wheel_base: 2.7
    use_sim_time: true
"""


@pytest.fixture(scope="module")
def connection(patch_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("parameters") / "parameters.yaml"
    path.write_text(PARAMETER_FILE)
    parameters = {"model_path": patch_model, **LONG_TIMEOUT_PARAMETERS}
    with run_node(parameters, ["--params-file", str(path)]) as connection:
        yield connection


@pytest.fixture(scope="module")
def cameras(connection):
    topics = (f"/{name}/image_raw" for name in ("front", "rear", "side"))
    return [RecordingCamera(connection[0], topic, rate=0.1).wait_until_ready() for topic in topics]


def test_yaml_file_matches_parameter_table():
    text = (ROOT / "config" / "derain.yaml").read_text()
    defaults = {spec.name: spec.default for spec in PARAMETERS.values()}
    assert yaml.safe_load(text)["/**"]["ros__parameters"] == defaults
    assert all(f"# {spec.description}\n    {spec.name}:" in text for spec in PARAMETERS.values())


def test_docs_match_parameter_table():
    section = (ROOT / "docs" / "node.md").read_text().partition("## Parameters")[2].partition("\n#")[0]
    rows = [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| `")]
    assert [(name, yaml.safe_load(default.strip("`")), *rest) for name, default, *rest in rows] == [
        (
            f"`{spec.name}`",
            spec.default,
            spec.allowed_values,
            "per camera" if spec.per_camera else "yes" if spec.dynamic else "no",
            spec.description,
        )
        for spec in PARAMETERS.values()
    ]


@pytest.mark.parametrize("text", ["/a,/b", "/a, /b,", "[/a, /b]", "['/a', \"/b\"]"])
def test_parse_launch_arguments_converts_types(text):
    arguments = {"input_topics": text, "enabled": "False", "max_coverage": "1", "model_path": "12"}
    parameters = parse_launch_arguments(
        arguments | {"threads": "", "namespace": "car", "cameras.a.mode": "monitor"}
    )
    assert parameters == {
        "input_topics": ["/a", "/b"],
        "enabled": False,
        "max_coverage": 1.0,
        "model_path": "12",
        "cameras.a.mode": "monitor",
    }
    assert type(parameters["max_coverage"]) is float


@pytest.mark.parametrize(
    ("name", "text"),
    [("threads", "1.5"), ("threads", "true"), ("queue_size", "0"), ("enabled", "{"), ("input_topics", "[]")],
)
def test_parse_launch_arguments_rejects_invalid_value(name, text):
    with pytest.raises(DerainError, match=f"{name} cannot be .*; it takes"):
        parse_launch_arguments({name: text})


def test_parse_launch_arguments_rejects_missing_parameter_file(tmp_path):
    assert parse_launch_arguments({"params_file": str(ROOT / "config/derain.yaml")}) == {}
    with pytest.raises(DerainError, match=r"no parameter file at .*custom\.yaml"):
        parse_launch_arguments({"params_file": str(tmp_path / "custom.yaml")})


def test_parameter_spec_parse_returns_own_type_or_raises_derain_error():
    values = ["2027-13-45", "nan", "inf", "1e999", "9" * 5000, "[" * 5000, "", "\0", "12", "inherit", "-0.0"]
    values += [math.nan, math.inf, 2**63, -1, 12.0, 0.5, True, None, [], [1], [b"a"], ["/a"]]
    for spec in LAUNCH_PARAMETERS.values():
        for value in values:
            try:
                assert type(spec.parse(value)) is type(spec.default)
            except DerainError as error:
                assert str(error).startswith(f"{spec.name} cannot be")


def test_derive_camera_names_uses_namespace_unless_ambiguous():
    expected = {
        "/front/image_raw": "front",
        "rear/image_raw/compressed": "rear",
        "/sensing/camera/roof/image_raw": "sensing.camera.roof",
        "/stereo/left": "stereo.left",
        "/stereo/right/compressed": "stereo.right",
        "/image": "image",
    }
    assert derive_camera_names(list(expected)) == expected


def test_rviz_displays_are_remapped_to_published_topics(connection, cameras):
    displays = yaml.safe_load((ROOT / "config/derain.rviz").read_text())["Visualization Manager"]["Displays"]
    remappings = dict(list_rviz_remappings({"input_topics": "/rear/image_raw,/front/image_raw"}))
    topics = [remappings[display["Topic"]["Value"]] for display in displays]
    assert len(topics) == 4 and all(topic.startswith("/rear/derained/") for topic in topics)
    connection[0].wait_until(lambda: all(map(connection[0].node.count_publishers, topics)))


def test_node_names_every_unknown_parameter(connection, cameras):
    assert re.findall(r"ignoring the unknown parameter '(.+?)'", connection[1].output) == [
        "cameras.roof.mode",
        "front.enabled",
        "input_topic",
        "wheel_base",
    ]
    assert "'front.enabled'; did you mean cameras.front.enabled?" in connection[1].output
    assert "'input_topic'; did you mean input_topics?" in connection[1].output


def test_camera_override_takes_precedence_until_set_to_inherit(connection, cameras):
    def set_and_list_deraining(name, value):
        assert set_parameter(connection[0], name, value).successful
        return [camera.is_deraining() for camera in cameras]

    assert [camera.is_deraining() for camera in cameras] == [True, True, False]
    assert set_and_list_deraining("cameras.front.enabled", False) == [False, True, False]
    assert set_and_list_deraining("cameras.side.mode", "derain") == [False, True, True]
    assert set_and_list_deraining("mode", "monitor") == [False, False, True]
    assert set_and_list_deraining("cameras.side.mode", "inherit") == [False, False, False]
    assert set_and_list_deraining("cameras.front.enabled", "inherit") == [False, False, False]
    assert set_and_list_deraining("mode", "derain") == [True, True, True]


def test_ignore_mask_and_bit_depth_apply_to_one_camera(connection, cameras, tmp_path):
    client, (front, rear, _) = connection[0], cameras
    mask = np.zeros((16, 24), np.uint8)
    mask[8:] = 255
    cv2.imwrite(str(tmp_path / "bonnet.png"), mask)
    assert set_parameter(client, "cameras.rear.ignore_mask_path", str(tmp_path / "bonnet.png")).successful
    frame = make_wet_frame()
    output = get_pixels(rear.send_and_wait(frame))
    assert np.array_equal(output[8:], frame[8:]) and np.array_equal(output[:4], frame[:4] + 10)
    assert front.is_deraining()
    assert set_parameter(client, "cameras.rear.ignore_mask_path", "inherit").successful

    assert set_parameter(client, "cameras.rear.bit_depth", 14).successful
    samples = frame.astype(np.uint16) * 16
    residuals = [
        get_pixels(each.send_and_wait(make_raw_frame(samples, "rgb16"))) - samples for each in (front, rear)
    ]
    assert [residual.mean() for residual in residuals] == pytest.approx([161, 642], abs=1)


def test_node_rejects_invalid_value_at_run_time(connection, cameras):
    client = connection[0]
    for name, value, expected_reason in [
        ("timeout_ms", "2027-13-45", "timeout_ms cannot be '2027-13-45'"),
        ("timeout_ms", 0, "timeout_ms"),
        ("enabled", 3, "true, false"),
        ("backend", "onnxruntime", "read-only"),
        ("cameras.front.mode", "off", "derain, monitor, or inherit"),
        ("cameras.front.sensitivity", math.nan, "sensitivity"),
        ("cameras.front.bit_depth", 8, "bit_depth cannot be 8"),
        ("cameras.front.ignore_mask_path", "/no/such.png", "/no/such.png"),
        ("cameras.roof.mode", "monitor", "declared"),
    ]:
        result = set_parameter(client, name, value)
        assert not result.successful and expected_reason in result.reason
    assert get_parameters(client, "timeout_ms", "cameras.front.mode") == [60_000, "inherit"]
    assert cameras[0].is_deraining()


def test_node_follows_looping_bag_under_simulated_time(connection, cameras):
    client, camera = connection[0], cameras[0]
    clock = client.create_publisher(Clock, "/clock")
    client.wait_until(clock.get_subscription_count)
    camera.outputs.clear()
    for sec in (10, 11, 0, 1):
        frame = make_image_message(make_wet_frame(), sec=sec)
        clock.publish(Clock(clock=frame.header.stamp))
        camera.publisher.publish(frame)
        client.wait_until(lambda sec=sec: get_stamps(camera.outputs)[-1:] == [sec])
    assert get_stamps(camera.outputs) == [10, 11, 0, 1]
    assert client.wait_for_status(camera.topic)["backend"] != "none"  # although the clock is paused


@pytest.mark.parametrize("topics", ["front/image,rear/image", "[front/image,rear/image]"])
def test_node_applies_namespace_and_remapping_to_each_form_of_input_topics(patch_model, topics):
    rules = ["__ns:=/car", "rear/image:=/back/raw", "/back/derained/raw:=/remapped"]
    arguments = ["-p", f"input_topics:={topics}", *(word for rule in rules for word in ("-r", rule))]
    with run_node({"model_path": patch_model, **LONG_TIMEOUT_PARAMETERS}, arguments) as (client, _):
        assert RecordingCamera(client, "/car/front/image").wait_until_ready().is_deraining()
        camera, remapped = RecordingCamera(client, "/back/raw"), client.collect_messages(Image, "/remapped")
        client.wait_until(lambda: remapped and camera.coverages, repeat=camera.send)
        assert not camera.outputs


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"model_path": "/no/such.onnx"}, "cannot read the model /no/such.onnx"),
        ({"backend": "cuda"}, "backend cannot be 'cuda'; it takes auto, tensorrt"),
        ({"backend": "tensorrt", "precision": "int8"}, "tensorrt does not run precision int8"),
        ({"input_topics": ["/a/image", "/a/image/compressed"]}, "would both publish /a/derained/image"),
        ({"input_topics": ["/a/depth/compressedDepth"]}, "is depth"),
        ({"input_topics": ["/a b"]}, "input_topics has '/a b'"),
        ({"queue_size": 0}, "queue_size is out of range; it takes 1 to"),
        ({"cameras.camera.ignore_mask_path": "/no/such.png"}, "/no/such.png"),
    ],
)
def test_invalid_parameter_ends_node_with_one_line_and_no_respawn(parameters, cause):
    with harness.NodeProcess(parameters) as node:
        assert node.process.wait(harness.WAIT_TIMEOUT_S) == EXIT_CONFIG_ERROR
        assert re.fullmatch(f"derain_node: .*{re.escape(cause)}.*\n", node.output)
        assert not should_respawn(node.process.returncode)
