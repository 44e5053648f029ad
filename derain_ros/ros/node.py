"""The derain node: it connects the parameters, the model, the cameras and the diagnostics."""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
from rclpy.clock import Clock, ClockType
from rclpy.node import Node

from derain_ros.inference.backends import get_backend_class
from derain_ros.inference.derainer import Derainer
from derain_ros.ros.camera import CameraStream
from derain_ros.ros.camera_outputs import plan_topics
from derain_ros.ros.diagnostics import DiagnosticsPublisher
from derain_ros.ros.parameter_server import ParameterServer
from derain_ros.ros.parameters import READY_LOG_PREFIX
from derain_ros.streaming.model_loader import ModelLoader
from derain_ros.streaming.pipeline import Output
from derain_ros.utils.errors import DerainError

REFRESH_PERIOD_S = 0.1  # between checks of the inputs' publishers
DIAGNOSTICS_PERIOD_S = 1.0
JOIN_TIMEOUT_S = 0.5  # a thread that is still inside a backend after this time is abandoned
_MODEL_PARAMETERS = ("model_path", "backend", "precision", "threads", "gpu_id")


class DerainNode(Node):
    """Spin it on one thread. An invalid parameter raises DerainError here; nothing else ends the node."""

    def __init__(self, derainer_class: Callable[..., Derainer] = Derainer, **options: Any) -> None:
        super().__init__("derain_node", **options)
        self.parameter_server = ParameterServer(self)
        values = self.parameter_server.values
        model_options = {name: values[name] for name in _MODEL_PARAMETERS}
        _check_model_options(model_options)
        topic_plan = plan_topics(self, values["input_topics"])
        self.parameter_server.warn_of_unknown_parameters()
        self.parameter_server.restore_saved_values()
        if values["threads"]:
            cv2.setNumThreads(values["threads"])

        self.loader = ModelLoader(partial(derainer_class, **model_options))
        self.cameras = {
            topic: CameraStream(
                self, topic, names, self.loader, self.parameter_server.get_camera_config(topic)
            )
            for topic, names in topic_plan.items()
        }
        self._diagnostics = DiagnosticsPublisher(self, list(self.cameras.values()))
        self.parameter_server.on_change = self._configure_cameras
        self._is_ready = False
        steady_clock = Clock(clock_type=ClockType.STEADY_TIME)  # simulated time may pause or jump back
        self.create_timer(REFRESH_PERIOD_S, self._refresh_subscriptions, clock=steady_clock)
        self.create_timer(DIAGNOSTICS_PERIOD_S, self._publish_diagnostics, clock=steady_clock)
        self._threads = [thread for camera in self.cameras.values() for thread in camera.threads]
        self._threads.append(self.loader.thread)
        for thread in self._threads:
            thread.start()

    def on_clean_exit(self) -> None:
        self.parameter_server.saved.discard()

    def destroy_node(self) -> None:
        self.loader.stop()
        for camera in self.cameras.values():
            camera.stop()
        deadline = time.monotonic() + JOIN_TIMEOUT_S
        for thread in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))
        if self.loader.derainer and not any(thread.is_alive() for thread in self._threads):
            self.loader.derainer.close()
        super().destroy_node()

    def _configure_cameras(self) -> None:
        for topic, camera in self.cameras.items():
            config = self.parameter_server.get_camera_config(topic)
            camera.stream.configure(config.settings, config.timeout_ms)

    def _refresh_subscriptions(self) -> None:
        for camera in self.cameras.values():
            camera.refresh_subscriptions()
        if (derainer := self.loader.derainer) and not self._is_ready:
            self._is_ready = True
            routes = ", ".join(
                f"{camera.topic} -> {camera.outputs.images[Output.IMAGE].topic}"
                for camera in self.cameras.values()
            )
            self.get_logger().info(
                f"{READY_LOG_PREFIX} {derainer.backend} ({derainer.precision}, {derainer.device}): {routes}"
            )

    def _publish_diagnostics(self) -> None:
        self._diagnostics.publish(self.parameter_server.values["max_coverage"])
        self.parameter_server.saved.keep_alive()


def _check_model_options(options: dict[str, Any]) -> None:
    """Reject what no retry can fix. A corrupt file or a missing device is the loader's to report."""
    model_path, backend, precision = options["model_path"], options["backend"], options["precision"]
    if model_path and not os.path.isfile(os.path.expanduser(model_path)):
        raise DerainError(f"cannot read the model {model_path}: model_path is not a file")
    if "auto" not in (backend, precision) and precision not in get_backend_class(backend).precisions:
        supported = ", ".join(get_backend_class(backend).precisions)
        raise DerainError(f"backend {backend} does not run precision {precision}; choose auto, {supported}")
