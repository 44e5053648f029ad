"""A dry drive along a country highway, rendered from nothing but a seed."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from derain_ros.synthetic import sprites
from derain_ros.synthetic.sprites import noise
from derain_ros.utils.arrays import Floats, Pixels

# Metres: x is to the right of the centre of our lane, z is along the road.
LANE = 3.6
CAMERA_HEIGHT = 1.5
SPEED = 18.0
LAP = 216.0  # the roadside repeats after this
VISIBILITY = 420.0
HORIZON = 0.56  # of the frame's height, from its top
FOCAL = 0.85  # of the frame's width
HAZE = np.array([196, 206, 214], np.float32)
_TILE_WIDTH, _TILE_LENGTH = 32.0, 24.0  # the patch of ground that the road's texture covers
_TEXELS = 48  # in a metre


class _Thing(NamedTuple):
    sprite: Pixels
    x: float
    z: float
    height: float
    speed: float = 0.0


def drive(
    count: int, height: int = 720, width: int = 1280, fps: float = 30, seed: int = 0
) -> Iterator[Pixels]:
    """`count` consecutive RGB frames."""
    return (render(index / fps, height, width, seed) for index in range(count))


def render(seconds: float = 0.0, height: int = 720, width: int = 1280, seed: int = 0) -> Pixels:
    """The H×W×3 uint8 RGB view from the middle of a lane, this long into the drive."""
    travelled = seconds * SPEED
    frame = _backdrop(height, width, seed).copy()
    _draw_ground(frame, travelled, seed)
    ahead = [(thing, (thing.z + thing.speed * seconds - travelled) % LAP) for thing in _things(seed)]
    for thing, distance in sorted(ahead, key=lambda pair: -pair[1]):
        if distance > 2:
            _draw_thing(frame, thing, distance)
    return cv2.convertScaleAbs(cv2.GaussianBlur(frame, (3, 3), 0.5))


def lane_lines(height: int = 720, width: int = 1280) -> tuple[Floats, Floats]:
    """The true left and right lines of our lane, each as (x, y) pixels from 4 to 40 m ahead."""
    distances = np.geomspace(4, 40, 20)
    left, right = (
        np.array([_project(x, z, height, width) for z in distances]) for x in (-LANE / 2, LANE / 2)
    )
    return left, right


def _bend(distance: float | Floats) -> float | Floats:
    """How far to the right the road has curved at this distance."""
    return distance**2 / 5000


def _project(x: float, distance: float, height: int, width: int) -> tuple[float, float]:
    scale = FOCAL * width / distance
    return width / 2 + float(x + _bend(distance)) * scale, HORIZON * height + CAMERA_HEIGHT * scale


@lru_cache(maxsize=2)
def _backdrop(height: int, width: int, seed: int) -> Floats:
    """Clouds and hills."""
    rng = np.random.default_rng(seed)
    rows, columns = np.mgrid[:height, :width].astype(np.float32)
    up = np.maximum(HORIZON * height - rows, 0) / width
    overhead = 70 / (up + 0.09)  # the clouds lie on a plane, so they crowd towards the horizon
    across = (columns / width - 0.5) * overhead
    clouds = noise(rng, 512, 512, 110, octaves=6)
    thick, nearer = (
        cv2.remap(clouds, across, overhead + shift, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)[..., None]
        for shift in (0, -5)
    )
    cloud = np.array([206, 211, 220], np.float32) - 20 * thick + 20 * (nearer - thick)
    sky = _mix(
        np.array([104, 148, 200], np.float32), np.minimum(cloud, 250), np.clip(0.75 + 0.8 * thick, 0, 1)
    )
    frame = _mix(sky, HAZE + 22, np.exp(-up / 0.085)[..., None])
    forest = noise(rng, height, width, width / 50)[..., None]
    for rise, colour in ((0.075, (156, 174, 194)), (0.042, (124, 148, 160)), (0.014, (100, 126, 118))):
        ridge = rise * (1 + 0.33 * noise(rng, 1, width, width / 4, octaves=7))
        hill = _mix(
            np.array(colour, np.float32) + 2.5 * forest, HAZE, 0.4 * np.exp(-2 * up / rise)[..., None]
        )
        frame = _mix(frame, hill, np.clip((ridge - up) * width, 0, 1)[..., None])
    return frame.astype(np.float32)


@lru_cache(maxsize=1)
def _ground(seed: int) -> list[Floats]:
    """The road from above, then ever blurrier copies along its length, for ever more distant rows."""
    rng = np.random.default_rng(seed)
    size = round(_TILE_LENGTH * _TEXELS), round(_TILE_WIDTH * _TEXELS)
    z = np.arange(size[0], dtype=np.float32)[:, None, None] / _TEXELS
    x = np.arange(size[1], dtype=np.float32)[None, :, None] / _TEXELS - _TILE_WIDTH / 2
    patches, grain = noise(rng, *size, 3 * _TEXELS)[..., None], noise(rng, *size, 6, octaves=3)[..., None]

    def band(centre: float, breadth: float) -> Floats:
        return np.clip((breadth / 2 - np.abs(x - centre)) * _TEXELS + 0.5, 0, 1)

    grass = np.array([92, 122, 58]) + patches * np.array([11, 8, 3]) + 13 * grain
    tracks = 4 * np.cos(x * 4 * np.pi / LANE) + 2 * noise(rng, 1, size[1], 20)[..., None]
    asphalt = np.array([82, 84, 90]) + 2.5 * patches + 5 * grain + tracks
    verge = np.clip(3 * (6.7 - np.abs(x + LANE / 2)) - 5 + 0.5 * patches + 0.5 * grain, 0, 1)
    tile = _mix(_mix(grass, np.array([138, 130, 114]) + 16 * grain, verge), asphalt, band(-LANE / 2, 8.8))
    paint = band(LANE / 2, 0.16) + band(-1.5 * LANE, 0.16) + band(-LANE / 2, 0.15) * (z % 8 < 4)
    levels: list[Floats] = [
        _mix(tile, 232 + 4 * grain, paint * np.clip(1 + 0.07 * grain, 0, 1)).astype(np.float32)
    ]
    while len(levels) < 8:
        levels.append(cv2.resize(levels[-1], None, fx=1, fy=0.5, interpolation=cv2.INTER_AREA))
    return levels


def _draw_ground(frame: Floats, travelled: float, seed: int) -> None:
    height, width = frame.shape[:2]
    rows = np.arange(int(HORIZON * height) + 1, height)
    distance = FOCAL * width * CAMERA_HEIGHT / (rows + 0.5 - HORIZON * height)
    texels_in_row = _TEXELS * distance**2 / (FOCAL * width * CAMERA_HEIGHT)
    tiles = _ground(seed)
    levels = np.clip(np.log2(texels_in_row), 0, len(tiles) - 1).astype(int)
    for level in np.unique(levels):
        z = distance[levels == level, None]
        x = (np.arange(width) + 0.5 - width / 2) * z / (FOCAL * width) - _bend(z)
        field = np.abs(np.abs(x) % 14 - 7) + 8.5  # beyond the tile, its grass is used back and forth
        column = (np.where(np.abs(x) > 14, field, x) + _TILE_WIDTH / 2) * _TEXELS
        row = np.broadcast_to((z + travelled) % _TILE_LENGTH * _TEXELS / 2**level, x.shape)
        maps = column.astype(np.float32), row.astype(np.float32, order="C")
        ground = cv2.remap(tiles[level], *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        frame[rows[levels == level]] = _mix(ground, HAZE * 0.8, _haze(z[..., None]).astype(np.float32))


@lru_cache(maxsize=1)
def _things(seed: int) -> list[_Thing]:
    rng = np.random.default_rng(seed)
    trees = [sprites.tree(rng, conifer=kind % 2 == 0) for kind in range(6)]
    lamp, post = sprites.lamp(), sprites.marker_post()
    things = [
        _Thing(sprites.car((196, 38, 40)), -LANE, 10.5, 1.65, SPEED + 0.8),
        _Thing(sprites.car((206, 212, 220)), 0.1, 22, 1.65, SPEED),
        _Thing(sprites.car((36, 78, 150)), -LANE, 42, 1.65, SPEED + 0.8),
        *(_Thing(sprites.speed_sign(), 4.0, z, 3.2) for z in (17, 125)),
        *(_Thing(sprites.route_sign(), 6.2, z, 4.6) for z in (50, 170)),
        *(_Thing(lamp, 4.6, z, 9) for z in range(30, int(LAP), 36)),
        *(_Thing(post, x, z, 1) for x in (-6.8, 3.2) for z in range(0, int(LAP), 12)),
    ]
    for side in (-1, 1) * 45:
        x = side * (13 + rng.exponential(11)) - LANE / 2
        things.append(_Thing(trees[rng.integers(len(trees))], x, rng.uniform(0, LAP), rng.uniform(6, 12)))
    return things


def _draw_thing(frame: Floats, thing: _Thing, distance: float) -> None:
    height, width = frame.shape[:2]
    centre, bottom = _project(thing.x, distance, height, width)
    tall = thing.height * FOCAL * width / distance
    wide = tall * thing.sprite.shape[1] / thing.sprite.shape[0]
    left, top = centre - wide / 2, bottom - tall
    x0, y0 = max(0, int(left)), max(0, int(top))
    region = frame[y0 : int(bottom) + 2, x0 : max(0, int(left + wide) + 2)]
    if not region.size:
        return
    sprite = thing.sprite
    while len(sprite) > 2 * tall and min(sprite.shape[:2]) > 1:
        sprite = cv2.resize(sprite, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    place = np.array([[wide / sprite.shape[1], 0, left - x0], [0, tall / sprite.shape[0], top - y0]])
    # The sprites are drawn on transparent black, so their colours are already multiplied by their alpha.
    layer = cv2.warpAffine(sprite, place, region.shape[1::-1]).astype(np.float32)
    layer *= min(1.0, (LAP - distance) / 30)  # fade in from the far end
    alpha = layer[..., 3:] / 255
    region[:] = region * (1 - alpha) + _mix(layer[..., :3], HAZE * alpha, float(_haze(distance)))


def _haze(distance: float | Floats) -> Floats:
    return np.asarray(1 - np.exp(-distance / VISIBILITY))


def _mix(base: Floats, other: Floats, share: float | Floats) -> Floats:
    return base + (other - base) * share
