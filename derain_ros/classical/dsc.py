"""Discriminative sparse coding (Luo, Xu and Ji, ICCV 2015).

A rainy image J is the screen blend I + R - I·R of a scene I and rain R. Both layers' patches are sparse
in one dictionary, and no atom is used by both.
"""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from derain_ros.classical.atoms import IMAGE_ATOM_COUNT, create_initial_dictionary
from derain_ros.classical.direction import extract_darkest_channel, find_streaks
from derain_ros.classical.ksvd import run_ksvd_sweep
from derain_ros.classical.omp import Codes, encode_omp
from derain_ros.classical.parallel import limit_blas_threads
from derain_ros.classical.patches import assemble_patches, extract_patches
from derain_ros.classical.tiling import process_tiles
from derain_ros.utils.arrays import Floats, Pixels

ITERATION_COUNT = 5
IMAGE_SPARSITY, RAIN_SPARSITY = 8, 5
MAX_RAIN = 0.95  # under 1, so that the screen blend can be inverted
_BACKGROUND_RANK = 80  # the order statistic of a rain patch's 256 values that is its zero level
_INERTIA = 1.0
_TRAINING_SUBSET = slice(None, None, 3)  # the patches overlap, so a third of them is enough

Coder = Callable[[Floats, Floats, int], Codes]


class Layers(NamedTuple):
    clean: Pixels  # H×W×3 uint8
    rain: Pixels  # H×W uint8: screen-blended over `clean`, it reproduces the input


@limit_blas_threads()
def separate(rgb: Pixels, coder: Coder = encode_omp) -> Layers:
    """Split an H×W×3 uint8 RGB image into its scene and its rain. `coder` is the OMP to use."""
    streaks = find_streaks(rgb)
    rain = np.zeros(rgb.shape[:2], np.uint8)
    if streaks.confidence:
        dictionary = create_initial_dictionary(streaks.angle)
        process_tiles(
            rgb,
            lambda tile: (
                streaks.confidence * estimate_rain_layer(extract_darkest_channel(tile), dictionary, coder)
            ),
            rain,
        )
    return Layers(255 - cv2.divide(255 - rgb, cv2.merge([255 - rain] * 3), scale=255), rain)


def derain_image(rgb: Pixels) -> Pixels:
    return separate(rgb).clean


def estimate_rain_layer(rainy: Floats, dictionary: Floats, coder: Coder = encode_omp) -> Floats:
    """The paper's greedy iteration, on one gray tile."""
    is_rain = np.arange(len(dictionary)) >= IMAGE_ATOM_COUNT  # the indicator that separates the layers
    max_rain = np.minimum(rainy, MAX_RAIN)
    scene_patches = extract_patches(rainy)
    rain_patches = np.zeros_like(scene_patches)
    for iteration in range(1, ITERATION_COUNT + 1):
        # The scene's coefficients on rain atoms are residual rain: add them to the rain layer.
        scene_codes = coder(dictionary, scene_patches, IMAGE_SPARSITY)
        on_rain = is_rain[scene_codes.atoms]
        rain_patches += scene_codes.select_entries(on_rain).reconstruct(dictionary)
        rain_atoms = np.flatnonzero(is_rain)
        selected, weights = coder(dictionary[rain_atoms], rain_patches, RAIN_SPARSITY)
        rain_codes = Codes(rain_atoms[selected], weights)

        reconstruction = rain_codes.reconstruct(dictionary)
        reconstruction -= np.partition(reconstruction, _BACKGROUND_RANK)[:, _BACKGROUND_RANK, None]
        rain = assemble_patches(reconstruction, rainy.shape).clip(0, max_rain)
        is_rain &= np.bincount(rain_codes.atoms.ravel(), weights.ravel() ** 2, len(dictionary)) > 0
        if iteration == ITERATION_COUNT or not is_rain.any():
            break

        # The scene comes from the blend and never from its codes, so its detail survives.
        scene_patches, rain_patches = extract_patches((rainy - rain) / (1 - rain)), extract_patches(rain)
        # The layers have no atom in common, so sequential sweeps are equivalent to a joint sweep.
        for patches, codes in (
            (scene_patches, scene_codes.select_entries(~on_rain)),
            (rain_patches, rain_codes),
        ):
            subset_codes = Codes(codes.atoms[_TRAINING_SUBSET], codes.weights[_TRAINING_SUBSET])
            dictionary = run_ksvd_sweep(dictionary, patches[_TRAINING_SUBSET], subset_codes, _INERTIA)
    return rain
