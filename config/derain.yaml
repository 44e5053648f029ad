# The derain node's defaults. docs/node.md lists the values that each parameter takes.
/**:
  ros__parameters:
    # Image or CompressedImage topics to derain.
    input_topics: [camera/image_raw]
    # The generator's ONNX file; empty for the shipped one.
    model_path: ""
    # With auto, the first backend that works.
    backend: auto
    # With auto, the fastest on the device.
    precision: auto
    # CPU cores that inference may use; 0 is all of them.
    threads: 0
    # The CUDA device that TensorRT runs on.
    gpu_id: 0
    # The subscription's QoS; auto is reliable while every publisher is.
    input_reliability: auto
    # Frames that may wait for each camera; the oldest is dropped.
    queue_size: 1
    # A frame whose decoding and inference would take longer passes through.
    timeout_ms: 500
    # Above this fraction of the view under water, the diagnostic warns that the lens is too wet.
    max_coverage: 0.85
    # False runs no inference: frames pass through.
    enabled: true
    # With monitor, the lens state is reported and no pixel changes.
    mode: derain
    # A higher value reacts to lighter rain.
    sensitivity: 0.5
    # An image whose non-zero pixels are never changed or counted.
    ignore_mask_path: ""
    # Significant bits of 16-bit samples; 0 estimates them.
    bit_depth: 0
    # The last five can be set for one camera. For /front/image_raw:
    # cameras:
    #   front:
    #     mode: monitor
