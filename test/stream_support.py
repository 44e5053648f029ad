"""Frames on which the contract 2 toy model reports known lens states."""

import itertools

import numpy as np

HEIGHT, WIDTH = 96, 144
HEAVY_RAIN = np.s_[:32, :48]  # exactly the top left region
LIGHT_RAIN = np.s_[40:48, 64:80]  # 2 of 216 blocks, below the toy's dry_score
MUD = np.s_[32:, 96:]


def make_frame(index, rain=None, mud=None, *, is_moving=True):
    """A textured scene with sensor noise. The toy sees rain where red is low, and mud where green is."""
    scene = np.random.default_rng(index if is_moving else 0).integers(150, 240, (HEIGHT // 8, WIDTH // 8, 1))
    noise = np.random.default_rng(index).integers(0, 3, (HEIGHT, WIDTH, 3))
    frame = (scene.repeat(8, 0).repeat(8, 1) + noise).astype(np.uint8)
    if rain:
        frame[rain][..., 0] = 60
    if mud:
        frame[mud] = (120, 10, 10)
    return frame


def get_states(results):
    """Return the sequence of lens states, without repetitions."""
    return [state for state, _ in itertools.groupby(result.lens_state for result in results)]
