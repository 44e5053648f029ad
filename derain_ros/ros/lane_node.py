"""An example lane node. It is independent of the derain node: remap `image` to a raw or derained topic."""

import array
import sys
from collections.abc import Sequence
from typing import Any

from geometry_msgs.msg import Point
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from derain_ros.imaging.bit_depth import convert_to_rgb8
from derain_ros.imaging.limits import check_size
from derain_ros.lanes import ClassicalDetector, Detector, Lanes, OnnxDetector, draw_lanes
from derain_ros.lanes.result import get_line_color
from derain_ros.messages.decoder import decode_image
from derain_ros.ros import entry_point
from derain_ros.ros.subscription import MatchedSubscription
from derain_ros.utils.arrays import Pixels
from derain_ros.utils.errors import DerainError, FrameError

LINE_WIDTH = 0.006  # meters, on the markers' plane


class LaneNode(Node):
    def __init__(self) -> None:
        super().__init__("lane_node")
        model_path = self._declare_text_parameter(
            "model_path", "An ONNX lane model; empty for the built-in detector."
        )
        model_output = self._declare_text_parameter(
            "model_output", "Its output of per-class scores; empty if it has only one."
        )
        self._detect: Detector = OnnxDetector(model_path, model_output) if model_path else ClassicalDetector()
        self._bridge = _create_bridge()
        self._lanes_publisher = self.create_publisher(MarkerArray, "~/lanes", 10)
        self._overlay_publisher = self.create_publisher(Image, "~/overlay", 1)
        camera = MatchedSubscription(self, "image", (Image, CompressedImage), self._on_image, depth=1)
        self.create_timer(0.25, camera.refresh, clock=Clock(clock_type=ClockType.STEADY_TIME))
        self.get_logger().info(
            f"finding lanes in {camera.topic} with {model_path or 'the built-in detector'}"
        )

    def _declare_text_parameter(self, name: str, description: str) -> str:
        descriptor = ParameterDescriptor(description=description, read_only=True, dynamic_typing=True)
        return str(self.declare_parameter(name, "", descriptor).value)  # an output may be called 412

    def _on_image(self, message: Image | CompressedImage) -> None:
        try:
            rgb = self._convert_to_rgb(message)
            height, width = rgb.shape[:2]
            check_size(height, width)
        except FrameError as error:
            self.get_logger().warning(f"skipping a frame: {error}", throttle_duration_sec=5.0)
            return
        lanes = self._detect(rgb)
        self._lanes_publisher.publish(create_markers(lanes, message.header, height, width))
        if self._overlay_publisher.get_subscription_count():
            overlay = Image(
                header=message.header, height=height, width=width, encoding="rgb8", step=3 * width
            )
            overlay.data = array.array("B", draw_lanes(rgb, lanes).tobytes())  # far faster than from bytes
            self._overlay_publisher.publish(overlay)

    def _convert_to_rgb(self, message: Image | CompressedImage) -> Pixels:
        try:
            if isinstance(message, CompressedImage):
                return self._bridge.compressed_imgmsg_to_cv2(message, "rgb8")
            return self._bridge.imgmsg_to_cv2(message, "rgb8")
        except Exception:  # which encodings cv_bridge lacks, and what it raises, differ between its releases
            decoded = decode_image(message)
            rgb = convert_to_rgb8(decoded.pixels)
            return rgb if decoded.order == "rgb" else rgb[..., ::-1].copy()


def _create_bridge() -> Any:
    try:
        from cv_bridge import CvBridge
    except ImportError as error:
        raise DerainError("cv_bridge does not import; apt install ros-$ROS_DISTRO-cv-bridge") from error
    return CvBridge()


def create_markers(lanes: Lanes, header: Any, height: int, width: int) -> MarkerArray:
    """Without calibration, lines lie on an image plane 1 m wide and 1 m ahead in the optical frame."""
    markers = [Marker(header=header, action=Marker.DELETEALL)]
    for side, rank, line in lanes.list_ranked_lines():
        red, green, blue = get_line_color(rank)
        marker = Marker(header=header, ns=side, id=rank, type=Marker.LINE_STRIP)
        marker.points = [
            Point(x=x, y=y, z=1.0) for x, y in ((line - (width / 2, height / 2)) / width).tolist()
        ]
        marker.color = ColorRGBA(r=red / 255, g=green / 255, b=blue / 255, a=1.0)
        marker.scale.x = LINE_WIDTH
        markers.append(marker)
    return MarkerArray(markers=markers)


def main(args: Sequence[str] | None = None) -> int:
    return entry_point.run_program("lane_node", LaneNode, args)


if __name__ == "__main__":
    sys.exit(main())
