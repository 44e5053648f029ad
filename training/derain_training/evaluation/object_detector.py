"""An ONNX object detector that follows the contract in docs/evaluation.md."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from derain_ros.inference.backends.onnxruntime import import_onnxruntime
from derain_ros.utils.arrays import Floats, Pixels
from derain_ros.utils.errors import ModelError, summarize_exception

OUTPUT_NAMES = ["boxes", "scores", "labels"]


class Objects(NamedTuple):
    boxes: Floats  # N×4: left, top, right and bottom, in frame pixels
    labels: Floats  # N class indices


class ObjectDetector:
    """Runs the model on the CPU, and discards detections with a score under `min_score`."""

    def __init__(self, path: Path, min_score: float) -> None:
        self._path, self._min_score = path, min_score
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # errors are raised, so ONNX Runtime must not print them too
        options.intra_op_num_threads = cv2.getNumberOfCPUs()
        try:
            self._session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors have no common base class
            raise ModelError(f"cannot load the detector {path}: {summarize_exception(error)}") from error
        inputs = self._session.get_inputs()
        shape = inputs[0].shape if len(inputs) == 1 and inputs[0].type == "tensor(float)" else []
        if len(shape) != 4 or (isinstance(shape[1], int) and shape[1] != 3):
            raise ModelError(f"the detector {path} must have one input: float32 1×3×H×W, RGB in 0 to 1")
        self._input_name, self._input_size = inputs[0].name, shape[2:]
        output_names = [output.name for output in self._session.get_outputs()]
        if not set(OUTPUT_NAMES) <= set(output_names):
            raise ModelError(
                f"the detector {path} has the outputs {', '.join(output_names)}; "
                f"expected {', '.join(OUTPUT_NAMES)} (see docs/evaluation.md)"
            )

    def __call__(self, rgb: Pixels) -> Objects:
        height, width = (
            size if isinstance(size, int) else frame_size
            for size, frame_size in zip(self._input_size, rgb.shape[:2], strict=True)
        )
        resized = cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA)
        batch = np.divide(resized.transpose(2, 0, 1)[None], 255, dtype=np.float32, order="C")
        try:
            boxes, scores, labels = self._session.run(OUTPUT_NAMES, {self._input_name: batch})
        except Exception as error:
            raise ModelError(f"cannot run the detector {self._path}: {summarize_exception(error)}") from error
        if boxes.shape[-1:] != (4,) or not boxes.size / 4 == scores.size == labels.size:
            raise ModelError(
                f"the detector {self._path} returned boxes {boxes.shape}, scores {scores.shape} "
                f"and labels {labels.shape}; expected N×4, N and N"
            )
        is_confident = scores.ravel() >= self._min_score
        scale = np.tile([rgb.shape[1] / width, rgb.shape[0] / height], 2)
        return Objects(boxes.reshape(-1, 4)[is_confident] * scale, labels.ravel()[is_confident])
