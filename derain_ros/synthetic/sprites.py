"""What stands on and beside the rendered road, each drawn once as an RGBA picture seen from behind."""

import cv2
import numpy as np

from derain_ros.utils.arrays import Floats, Pixels

Colour = tuple[float, float, float]


def noise(rng: np.random.Generator, height: int, width: int, cell: float, octaves: int = 4) -> Floats:
    """Fractal noise of about unit spread that tiles; its largest features are `cell` pixels across."""
    total = np.zeros((height, width), np.float32)
    for octave in range(octaves):
        rows, columns = (max(1, round(side * 2**octave / cell)) for side in (height, width))
        grid = rng.standard_normal((rows, columns), np.float32)
        to_grid = np.array([[columns / width, 0, 0], [0, rows / height, 0]])
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        total += 0.58**octave * cv2.warpAffine(
            grid, to_grid, (width, height), flags=flags, borderMode=cv2.BORDER_WRAP
        )
    return total


def tree(rng: np.random.Generator, conifer: bool) -> Pixels:
    canvas = np.zeros((512, 384, 4), np.uint8)
    _polygon(canvas, [(182, 512), (202, 512), (195, 140), (189, 140)], (62, 50, 41))
    green = np.array([38, 70, 48] if conifer else [74, 106, 46]) * rng.uniform(0.88, 1.15, 3)
    for index in range(150):  # boughs, from the shaded inside to the lit outside
        down, across = rng.uniform(0.02, 1), rng.uniform(-1, 1)
        reach = 125 * down if conifer else 145 * np.sqrt(1 - (1.85 * down - 0.98) ** 2)
        centre = np.array([192 + across * reach, 35 + down * (400 if conifer else 345)])
        light = 0.5 + index / 300 + 0.3 * (1 - down) - 0.12 * across
        for dx, dy in np.clip(rng.normal(0, 1, (36, 2)), -2, 2) * ((11, 6) if conifer else (14, 11)):
            leaf = green * (light - dy / 70 + rng.normal(0, 0.08))
            point = (int(centre[0] + dx), int(centre[1] + dy + conifer * 0.6 * dx * across))
            cv2.circle(canvas, point, int(rng.integers(2, 5)), (*leaf, 255), -1)
    return canvas


def car(paint: Colour) -> Pixels:
    canvas = np.zeros((340, 400, 4), np.uint8)
    dark, shade = (22, 23, 26), _scaled(paint, 0.62)
    cv2.ellipse(canvas, (200, 318), (188, 14), 0, 0, 360, (0, 0, 0, 215), -1)
    canvas[:] = cv2.GaussianBlur(canvas, (0, 0), 5)
    _mirrored(canvas, [(34, 250), (84, 250), (84, 322), (78, 327), (40, 327), (34, 322)], dark)
    _mirrored(canvas, [(8, 104), (36, 100), (46, 124), (12, 122)], shade)
    body = [(200, 14), (110, 18), (86, 28), (50, 116), (28, 142), (21, 190), (24, 268), (38, 286), (200, 288)]
    _mirrored(canvas, body, paint)
    _mirrored(canvas, [(200, 38), (104, 41), (95, 48), (70, 112), (84, 120), (200, 123)], (38, 47, 58))
    _polygon(canvas, [(104, 42), (296, 42), (308, 62), (86, 84), (97, 50)], (84, 101, 120))
    _mirrored(canvas, [(200, 137), (44, 133), (40, 139), (200, 143)], _scaled(paint, 1.3))
    _mirrored(canvas, [(200, 222), (22, 216), (23, 224), (200, 230)], shade)
    _mirrored(canvas, [(200, 258), (62, 256), (25, 266), (38, 287), (200, 291)], dark)
    _mirrored(canvas, [(27, 150), (104, 154), (120, 178), (24, 182)], (118, 12, 16))
    _mirrored(canvas, [(33, 157), (99, 160), (106, 171), (31, 173)], (255, 66, 48))
    _mirrored(canvas, [(200, 27), (172, 27), (172, 32), (200, 32)], (214, 36, 30))
    _mirrored(canvas, [(200, 183), (150, 183), (150, 211), (200, 211)], (232, 232, 224))
    cv2.putText(canvas, "DRY 42", (155, 205), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (*dark, 255), 2, cv2.LINE_AA)
    canvas[..., :3] = canvas[..., :3] * np.linspace(1, 0.7, len(canvas))[:, None, None]
    return canvas


def speed_sign() -> Pixels:
    canvas = np.zeros((480, 160, 4), np.uint8)
    _polygon(canvas, [(75, 150), (85, 150), (85, 480), (75, 480)], (128, 132, 136))
    cv2.circle(canvas, (80, 80), 76, (204, 32, 38, 255), -1, cv2.LINE_AA)
    cv2.circle(canvas, (80, 80), 58, (240, 240, 236, 255), -1, cv2.LINE_AA)
    _label(canvas, "80", (80, 80), 84, (20, 20, 22))
    return canvas


def route_sign() -> Pixels:
    canvas = np.zeros((480, 400, 4), np.uint8)
    white = (236, 240, 240)
    _mirrored(canvas, [(70, 240), (82, 240), (82, 480), (70, 480)], (128, 132, 136))
    cv2.rectangle(canvas, (4, 4), (396, 250), (22, 82, 164, 255), -1)
    cv2.rectangle(canvas, (16, 16), (384, 238), (*white, 255), 4)
    _label(canvas, "North", (250, 85), 200, white)
    _label(canvas, "12 km", (250, 175), 190, white)
    cv2.arrowedLine(canvas, (80, 200), (80, 55), (*white, 255), 14, cv2.LINE_AA, tipLength=0.3)
    return canvas


def lamp() -> Pixels:
    canvas = np.zeros((640, 320, 4), np.uint8)
    pole = np.array([(160, 640), (160, 80), (152, 50), (128, 32), (50, 18)])
    cv2.polylines(canvas, [pole], False, (104, 110, 116, 255), 7, cv2.LINE_AA)
    cv2.ellipse(canvas, (40, 18), (32, 7), 8, 0, 360, (78, 82, 88, 255), -1, cv2.LINE_AA)
    return canvas


def marker_post() -> Pixels:
    canvas = np.full((128, 16, 4), (226, 226, 220, 255), np.uint8)
    canvas[20:52, :, :3] = 28
    canvas[26:46, 5:11, :3] = (255, 176, 40)
    return canvas


def _scaled(colour: Colour, gain: float) -> Colour:
    return colour[0] * gain, colour[1] * gain, colour[2] * gain


def _polygon(canvas: Pixels, points: list[tuple[int, int]], colour: Colour) -> None:
    cv2.fillPoly(canvas, [np.array(points)], (*colour, 255), cv2.LINE_AA)


def _mirrored(canvas: Pixels, points: list[tuple[int, int]], colour: Colour) -> None:
    _polygon(canvas, points, colour)
    _polygon(canvas, [(canvas.shape[1] - x, y) for x, y in points], colour)


def _label(canvas: Pixels, text: str, centre: tuple[int, int], width: int, colour: Colour) -> None:
    font = cv2.FONT_HERSHEY_DUPLEX
    unit_width, unit_height = cv2.getTextSize(text, font, 1, 1)[0]
    scale = width / unit_width
    corner = (centre[0] - width // 2, round(centre[1] + unit_height * scale / 2))
    cv2.putText(canvas, text, corner, font, scale, (*colour, 255), 5, cv2.LINE_AA)
