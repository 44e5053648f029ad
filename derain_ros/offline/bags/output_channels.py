"""The channels that deraining adds to a bag."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from rosbags.typesys import Stores, get_typestore

from derain_ros.messages.topics import derive_camera_topics, split_transport
from derain_ros.messages.types import COMPRESSED_TYPE, COVERAGE_TYPE, IMAGE_TYPE, INFO_TYPE, LENS_STATE_TYPE
from derain_ros.offline.bags.cameras import BagImageTopic
from derain_ros.offline.bags.reader import Bag
from derain_ros.offline.bags.records import MD5_KEY, QOS_KEY, TYPE_HASH_KEY, Channel, Schema
from derain_ros.utils.errors import DerainError


@dataclass
class CameraOutputs:
    images: dict[Channel, Channel]  # by source channel; with `in_place`, each is its own output
    coverage: Channel | None = None
    lens_state: Channel | None = None
    mask: Channel | None = None


@dataclass
class OutputChannels:
    cameras: dict[BagImageTopic, CameraOutputs] = field(default_factory=dict)
    camera_infos: dict[Channel, Channel] = field(default_factory=dict)  # by source channel


def create_output_channels(
    bag: Bag, cameras: Sequence[BagImageTopic], *, in_place: bool, write_mask: bool
) -> OutputChannels:
    outputs = OutputChannels()
    existing_topics = {channel.topic for channel in bag.channels}
    used_topics = set(existing_topics)
    names_by_topic = derive_camera_topics(dict.fromkeys(camera.topic for camera in cameras))

    def create_report_channel(camera: BagImageTopic, type_name: str, *topics: str) -> Channel | None:
        """Use the first of `topics` that is free."""
        topic = next((topic for topic in topics if topic not in used_topics), None)
        used_topics.add(topic or "")
        return _create_channel(topic, type_name, camera.channels[0]) if topic else None

    for camera in cameras:
        names, transport = names_by_topic[camera.topic], split_transport(camera.topic)[1]
        if not transport and camera.channels[0].type_name == COMPRESSED_TYPE:
            transport = "compressed"
        topic = f"{names.image}/{transport}" if transport else names.image
        camera_outputs = outputs.cameras[camera] = CameraOutputs({each: each for each in camera.channels})
        if write_mask:
            camera_outputs.mask = create_report_channel(camera, IMAGE_TYPE, names.mask, f"{topic}_mask")
        if in_place:
            continue
        if topic in used_topics:
            raise DerainError(
                f"the bag has {topic} already, which would be the output of {camera.topic}; "
                "choose other cameras with --topics, or use --replace"
            )
        used_topics.add(topic)
        camera_outputs.images = {each: replace(each, topic=topic) for each in camera.channels}
        camera_outputs.coverage = create_report_channel(
            camera, COVERAGE_TYPE, names.coverage, f"{topic}_rain_coverage"
        )
        camera_outputs.lens_state = create_report_channel(
            camera, LENS_STATE_TYPE, names.lens_state, f"{topic}_lens_state"
        )
        if names.info not in existing_topics:
            for channel in bag.channels:
                if (channel.topic, channel.type_name) == (names.source_info, INFO_TYPE):
                    outputs.camera_infos[channel] = replace(channel, topic=names.info)
    return outputs


def _create_channel(topic: str, type_name: str, camera_channel: Channel) -> Channel:
    """Create a channel of a standard type, described as fully as the bag describes `camera_channel`."""
    if camera_channel.is_ros1:
        definition, md5 = get_typestore(Stores.ROS1_NOETIC).generate_msgdef(type_name)
        schema = Schema(type_name.replace("/msg/", "/"), "ros1msg", definition.encode())
        return Channel(topic, "ros1", schema, {MD5_KEY: md5})
    assert camera_channel.schema
    typestore = get_typestore(Stores.ROS2_HUMBLE)
    # Where a bag has any definition, readers stop using their own for the types that lack one.
    schema = camera_channel.schema._replace(name=type_name)
    if schema.data:
        schema = Schema(type_name, "ros2msg", typestore.generate_msgdef(type_name, ros_version=2)[0].encode())
    metadata = {QOS_KEY: ""}
    if camera_channel.metadata.get(TYPE_HASH_KEY):
        metadata[TYPE_HASH_KEY] = typestore.hash_rihs01(type_name)
    return Channel(topic, "cdr", schema, metadata)
