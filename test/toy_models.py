"""Tiny models of both contract versions whose output is known, for testing the code around the model."""

import numpy as np
import onnx

CPU_BACKENDS = ["openvino", "onnxruntime"]
GRAPH = """
<ir_version: 8, opset_import: ["" : 17], metadata_props: ["derain.contract": "1", "derain.multiple": "4"]>
toy (uint8[1, height, width, 3] frame) => (uint8[1, height, width, 3] image, uint8[1, height, width] mask)
<int64 red = {0}, int64[1] last = {3}, float half = {128}, float step = {10}, float full = {255}>
{
    pixels = Cast <to = 1> (frame)
    reds = Gather <axis = 3> (pixels, red)
    dark = Less(reds, half)
    gate = Cast <to = 1> (dark)
    column = Unsqueeze(gate, last)
    change = Mul(column, step)
    moved = Add(pixels, change)
    held = Min(moved, full)
    image = Cast <to = 2> (held)
    scaled = Mul(gate, full)
    mask = Cast <to = 2> (scaled)
}
"""


def write_toy_model(path):
    onnx.save(onnx.parser.parse_model(GRAPH), path)
    return path


def compute_toy_output(rgb):
    """Return the contract 1 toy's `image` for a frame that is not downscaled: +10 where red is under 128."""
    return np.minimum(rgb + 10 * (rgb[..., :1] < 128), 255).astype(np.uint8)


# Contract 2. A 4×4 patch is wet if its mean red is under 128, and gains 10 × gate / 255. An 8×8 block has
# `presence` 1 if it contains a wet patch, and `blocked` 1 if its mean red exceeds its mean green by 100.
PATCH_GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
patch_toy (uint8[1, height, width, 3] frame, uint8[1, rows, columns] gate)
    => (uint8[1, height, width, 3] image, uint8[1, rows, columns] mask, uint8[1, rows, columns] rain,
        float[1, block_rows, block_columns] presence, float[1, block_rows, block_columns] blocked,
        uint8[1, height, width] gain)
<int64[1] red = {0}, int64[1] green = {1}, int64[1] channel_axis = {1}, float half = {128},
 float full = {255}, float step = {10}, float redness = {100}, float gain_step = {64},
 float[4] patch_scale = {1, 1, 4, 4}>
{
    pixels = Cast <to = 1> (frame)
    planes = Transpose <perm = [0, 3, 1, 2]> (pixels)
    reds = Gather <axis = 1> (planes, red)
    patch_reds = AveragePool <kernel_shape = [4, 4], strides = [4, 4]> (reds)
    is_wet = Less(patch_reds, half)
    wet = Cast <to = 1> (is_wet)
    wet_blocks = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (wet)
    presence = Squeeze(wet_blocks, channel_axis)
    greens = Gather <axis = 1> (planes, green)
    difference = Sub(reds, greens)
    block_difference = AveragePool <kernel_shape = [8, 8], strides = [8, 8]> (difference)
    is_blocked = Greater(block_difference, redness)
    blocked_blocks = Cast <to = 1> (is_blocked)
    blocked = Squeeze(blocked_blocks, channel_axis)
    opacity = Mul(wet, full)
    opacity_grid = Squeeze(opacity, channel_axis)
    rain = Cast <to = 2> (opacity_grid)
    gate_grid = Cast <to = 1> (gate)
    gate_plane = Unsqueeze(gate_grid, channel_axis)
    gated = Mul(wet, gate_plane)
    gated_grid = Squeeze(gated, channel_axis)
    mask = Cast <to = 2> (gated_grid)
    patch_strength = Div(gated, full)
    strength = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">
        (patch_strength, , patch_scale)
    residual = Mul(strength, step)
    shifted = Add(planes, residual)
    rounded = Round(shifted)
    clipped = Min(rounded, full)
    image_pixels = Transpose <perm = [0, 2, 3, 1]> (clipped)
    image = Cast <to = 2> (image_pixels)
    excess_gain = Mul(strength, gain_step)
    gain_plane = Add(excess_gain, half)
    rounded_gain = Round(gain_plane)
    gain_grid = Squeeze(rounded_gain, channel_axis)
    gain = Cast <to = 2> (gain_grid)
}
"""


def write_patch_model(path, omit=("gain",), **metadata):
    """Write the contract 2 toy without the outputs in `omit`. Its `gain` is 1.5 in wet patches.

    The keywords override metadata, as in `working_side=16`.
    """
    model = onnx.parser.parse_model(PATCH_GRAPH)
    for output in [output for output in model.graph.output if output.name in omit]:
        model.graph.output.remove(output)
    metadata = {
        "contract": 2,
        "multiple": 8,
        "working_side": 352,
        "dry_score": 0.02,
        "wet_score": 0.05,
    } | metadata
    onnx.helper.set_model_props(model, {f"derain.{key}": str(value) for key, value in metadata.items()})
    onnx.save(model, path)
    return path


def compute_patch_output(rgb, gate=255):
    """Return the contract 2 toy's `image` for a frame that is not downscaled. `gate` may be a patch grid."""
    height, width = rgb.shape[:2]
    reds = np.pad(rgb[..., 0], [(0, -height % 8), (0, -width % 8)], "edge")
    is_wet = reds.reshape(len(reds) // 4, 4, -1, 4).mean((1, 3)) < 128
    residual = np.round(is_wet * np.asarray(gate, float) * 10 / 255).repeat(4, 0).repeat(4, 1)
    return np.minimum(rgb + residual[:height, :width, None], 255).astype(np.uint8)


def make_random_image(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
