"""A 720p frame's time by operator on OpenVINO, and the convolutions' fraction of this CPU's peak rate."""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from benchmarks.frames import render_wet_frame
from benchmarks.timing import measure_latency, print_table
from derain_ros import Derainer
from derain_ros.inference.backends.base import ModelVariant
from derain_ros.inference.backends.openvino import import_openvino
from derain_ros.inference.backends.subgraph import extract_subgraph

ov = import_openvino()


def profile_graph(graph: Any, inputs: Any) -> tuple[float, Counter[str]]:
    """Return the GMAC of the graph's convolutions, and the milliseconds of each operator type."""
    convolutions = [node for node in graph.get_ops() if node.get_type_name() == "Convolution"]
    gmac = sum(
        np.prod(node.output(0).shape) * np.prod(list(node.input(1).get_shape())[1:]) for node in convolutions
    )
    request = ov.Core().compile_model(graph, "CPU", {"PERF_COUNT": True}).create_infer_request()
    measure_latency(partial(request.infer, inputs))
    durations_ms: Counter[str] = Counter()
    for node in request.profiling_info:
        durations_ms[node.node_type] += node.real_time.total_seconds() * 1000
    return gmac / 1e9, durations_ms


def build_peak_graph(int8: bool) -> Any:
    """One wide 3×3 convolution that fits the cache: the runtime's best case."""
    ops = ov.opset13
    source = ops.parameter([1, 256, 48, 48], np.float32)
    features, kernel = (
        source,
        ops.constant(np.random.default_rng(0).uniform(-1, 1, (256, 256, 3, 3)).astype(np.float32)),
    )
    if int8:
        features = ops.fake_quantize(features, *np.float32([0, 1, 0, 1]), 256)  # type: ignore[arg-type,misc]
        kernel = ops.fake_quantize(kernel, *np.float32([-1, 1, -1, 1]), 255)  # type: ignore[arg-type,misc]
    return ov.Model([ops.convolution(features, kernel, [1, 1], [1, 1], [1, 1], [1, 1])], [source])


def main() -> None:
    derainer = Derainer(backend="openvino")
    model = (derainer.precision == "int8" and derainer.model.load_int8_variant()) or derainer.model
    geometry = derainer.get_geometry(720, 1280)
    variant = ModelVariant(geometry.network_size, geometry.downscale_factor, encoder_only=False)
    graph = ov.Core().read_model(extract_subgraph(model, variant).SerializeToString())
    frame = geometry.preprocess_frame(render_wet_frame(1280, 720))
    gate = np.full(geometry.patch_grid_size, 255, np.uint8)
    gmac, durations_ms = profile_graph(graph, [frame[None], gate[None]][: len(graph.inputs)])
    print_table([f"Operator, {derainer.precision}", "ms"], durations_ms.most_common(5))
    peak_gmac, peak_durations_ms = profile_graph(
        build_peak_graph(derainer.precision == "int8"), np.ones((1, 256, 48, 48), np.float32)
    )
    rate, peak_rate = (
        gmac / durations_ms["Convolution"] * 1000,
        peak_gmac / peak_durations_ms["Convolution"] * 1000,
    )
    print(f"\n{gmac:.1f} GMAC at {rate:.0f} GMAC/s: {rate / peak_rate:.0%} of the peak rate, {peak_rate:.0f}")


if __name__ == "__main__":
    main()
