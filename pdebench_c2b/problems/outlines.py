"""Random objects in the unit disc, as polygons, and the share of each cell that a polygon covers.

A point is a complex number, and an outline is an array of `CORNERS` of them that runs anticlockwise.
"""

import numpy as np

from pdebench_c2b.core.grid import Array

CORNERS = 48

_RADII = 0.1, 0.26, 0.45  # the least, likeliest and largest, for the disc of the same area
_WALL, _GAP = 0.95, 0.04
_ATTEMPTS, _SHRINKAGE = 40, 0.98  # an object that finds no room is tried a little smaller
_ANGLES = 2 * np.pi * np.arange(CORNERS) / CORNERS
_PIECES_A_CELL = 4


def draw_outlines(rng: np.random.Generator, count: int) -> list[Array]:
    """`count` objects of random kinds and sizes that touch neither each other nor the wall; fewer if space runs out."""
    placed: list[Array] = []
    for _ in range(count):
        outline = _with_all_corners(_KINDS[rng.integers(len(_KINDS))](rng))
        outline = (outline - outline.mean()) * rng.triangular(*_RADII) * np.sqrt(np.pi / area(outline))
        for _ in range(_ATTEMPTS):
            turn, bearing = np.exp(2j * np.pi * rng.random(2))
            room = max(_WALL - 0.7 * abs(outline).max(), 0)
            moved = outline * turn + room * np.sqrt(rng.random()) * bearing
            if abs(moved).max() < _WALL and all(_are_apart(moved, other) for other in placed):
                placed.append(moved)
                break
            outline = outline * _SHRINKAGE
    return placed


def area(outline: Array) -> float:
    """The area inside a polygon that runs anticlockwise."""
    return float((np.vdot(outline[:-1], outline[1:]) + outline[-1].conjugate() * outline[0]).imag / 2)


def paint(image: Array, outline: Array, value: float) -> None:
    """Add to each cell of a square `image` over [−1, 1]² the `value` times its share that lies inside `outline`.

    Along a row of cells, that share rises where the outline runs down and falls where it runs up.
    """
    closed = (np.append(outline, outline[0]) + 1 + 1j) * len(image) / 2
    left, bottom = int(closed.real.min()), int(closed.imag.min())
    box = image[left : int(closed.real.max()) + 1, bottom : int(closed.imag.max()) + 1]
    lengths = np.append(0, np.cumsum(np.ceil(_PIECES_A_CELL * abs(np.diff(closed)))))
    ends = np.interp(np.arange(lengths[-1] + 1), lengths, closed - left - 1j * bottom)
    first, last, rows = ends.imag[:-1], ends.imag[1:], box.shape[1]
    border = np.maximum(
        np.floor(np.maximum(first, last)), np.minimum(first, last)
    )  # a piece may span two rows
    column, part = np.divmod((ends.real[:-1] + ends.real[1:]) / 2, 1)
    steps = np.zeros(box.size + rows)
    for start, end in (first, border), (border, last):
        place = (column * rows + (start + end) // 2).astype(int)
        steps += np.bincount(place, (start - end) * (1 - part), len(steps))
        steps += np.bincount(place + rows, (start - end) * part, len(steps))
    box += value * steps.reshape(-1, rows)[:-1].cumsum(axis=0).round(12).clip(0, 1)


def _are_apart(one: Array, other: Array) -> bool:
    between = one[:, None] - other
    if abs(between).min() < _GAP:
        return False
    windings = (np.angle(np.roll(between, 1, axis) * between.conj()).sum(axis) for axis in (0, 1))
    return all(abs(each).max() < np.pi for each in windings)


def _with_all_corners(polygon: Array) -> Array:
    """The same polygon with `CORNERS`, the new ones on its longest sides."""
    closed = np.append(polygon, polygon[0])
    lengths, parts = abs(np.diff(closed)), np.ones(len(polygon), int)
    for _ in range(CORNERS - len(polygon)):
        parts[(lengths / parts).argmax()] += 1
    return np.interp(np.arange(CORNERS), np.append(0, parts.cumsum()), closed)


def _stretched(rng: np.random.Generator, polygon: Array, most: float) -> Array:
    return polygon.real * most ** rng.random() + 1j * polygon.imag


def _circle(rng: np.random.Generator) -> Array:
    return np.exp(1j * _ANGLES)


def _ellipse(rng: np.random.Generator) -> Array:
    return _stretched(rng, _circle(rng), 3.5)


def _rectangle(rng: np.random.Generator) -> Array:
    return _stretched(rng, np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j]), rng.choice([1.0, 3.0, 6.0]))


def _polygon(rng: np.random.Generator) -> Array:
    """Three to seven sides, from regular to uneven."""
    sides, unevenness = rng.integers(3, 8), rng.random()
    turns = (np.arange(sides) + 0.5 * unevenness * rng.uniform(-0.5, 0.5, sides)) / sides
    corners = np.exp(2j * np.pi * turns + unevenness * rng.uniform(-0.35, 0.35, sides))
    return _stretched(rng, corners, 1 + unevenness)


def _blob(rng: np.random.Generator) -> Array:
    orders = np.arange(2, 6)[:, None]
    waves = (
        rng.normal(0, 0.45, (4, 1)) / orders * np.cos(orders * _ANGLES + rng.uniform(0, 2 * np.pi, (4, 1)))
    )
    return np.exp(waves.sum(axis=0) + 1j * _ANGLES)


def _star(rng: np.random.Generator) -> Array:
    """Three to six arms, from pointed to square-ended, as in a cross or a Y."""
    arms, waist = rng.integers(3, 7), rng.uniform(0.25, 0.6)
    notch, lengths = waist * np.exp(1j * np.pi / arms), np.exp(rng.random() * rng.uniform(-0.3, 0.3, arms))
    tip = 1j * notch.imag * min(rng.uniform(0.05, 1.5), 1)
    arm = np.column_stack([lengths - tip, lengths + tip, np.full(arms, notch)])
    return (arm * np.exp(2j * np.pi * np.arange(arms) / arms)[:, None]).ravel()


def _letter(rng: np.random.Generator) -> Array:
    """A rectangle with parts cut away: an L, a T, a U or an H."""
    a, b = rng.uniform(0.25, 0.45, 2)
    top = [1, 1 + 1j, 1 - a + 1j, 1 - a + 1j * b, a + 1j * b, a + 1j, 1j, 0]
    letters = [
        [0, 1, 1 + 1j * b, a + 1j * b, a + 1j, 1j],
        [
            1,
            1 + 1j * b,
            (1 + a) / 2 + 1j * b,
            (1 + a) / 2 + 1j,
            (1 - a) / 2 + 1j,
            (1 - a) / 2 + 1j * b,
            1j * b,
            0,
        ],
        top,
        [sign * (z - 0.5 - 0.5j * b * (z.imag == b)) for sign in (1, -1) for z in top[1:-1]],
    ]
    letter = np.array(letters[rng.integers(len(letters))])
    return letter.real * 1.6 ** rng.uniform(-1, 1) + 1j * letter.imag


def _arc(rng: np.random.Generator) -> Array:
    """A curved bar, from a slight bend to a C, with ends from square to pointed."""
    along = np.linspace(-1, 1, CORNERS // 2)
    middle = np.exp(1j * rng.uniform(0.7, 2.5) * along)
    half_width = rng.uniform(0.2, 0.5) * (1 - 0.9 * rng.random() * along**2)
    return np.append(middle * (1 + half_width), (middle * (1 - half_width))[::-1])


_KINDS = _circle, _circle, _ellipse, _rectangle, _polygon, _polygon, _blob, _star, _letter, _arc
