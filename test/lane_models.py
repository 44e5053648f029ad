"""A tiny lane-segmentation model with a known output: a pixel is a lane if its red exceeds 0.8."""

import onnx

GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
lanes (float[{shape}] images) => (float[1, 2, ?, ?] road, float[1, 2, ?, ?] paint)
<int64[1] first = {{0}}, float threshold = {{0.8}}>
{{
    red = Gather <axis = 1> (images, first)
    lane = Sub(red, threshold)
    rest = Neg(lane)
    road = Concat <axis = 1> (lane, rest)
    paint = Concat <axis = 1> (rest, lane)
}}
"""


def write_lane_model(path, shape="1, 3, 180, 320"):
    onnx.save(onnx.parser.parse_model(GRAPH.format(shape=shape)), path)
    return path
