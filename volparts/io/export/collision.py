"""A part as a primitive, or as convex pieces, that holds it with a margin all round."""

import itertools
from typing import NamedTuple

import numpy as np
import trimesh
from jaxtyping import Float

from volparts.io.export.shapes import AROUND, RINGS
from volparts.parts import Part
from volparts.vocabulary import Volume

PIECES = 6  # of a bent part
ROUND = 0.85  # the fitted axes of a real ball differ by up to this ratio
ROLLING_FRICTION = 0.005  # metres; without it, a free can on its side would never stop
_BALL = trimesh.creation.icosphere(1)
_AROUND_BALL = _BALL.vertices / (_BALL.triangles_center * _BALL.face_normals).sum(1).min()  # its faces touch the ball


class Primitive(NamedTuple):
    kind: str  # box, cylinder, sphere or ellipsoid
    half: Float[np.ndarray, " 3"]  # of its extents


def primitive_of(volume: Volume, part: Part, margin: float) -> Primitive | None:
    half = part.size / 2
    if any(part.shape.values()) or volume.outline is not None:
        return None
    if volume.polygon is not None:
        return Primitive("box", half + margin) if volume.square and not volume.rounded else None
    if not volume.rounded:
        return Primitive("cylinder", half + margin) if np.isclose(*half[:2]) else None
    # Between its axes an ellipsoid gains less than its radii do, so they get a little more than the margin.
    directions = trimesh.creation.icosphere(3).vertices
    reach = np.linalg.norm(directions * half, axis=1)
    along = directions**2 @ half
    gain = (np.sqrt(along**2 + margin * (2 * reach + margin)) - along).max()
    return Primitive("sphere" if np.allclose(half, half[0]) else "ellipsoid", half + gain)


def is_ball(part: Part) -> bool:
    return bool(part.size.min() >= ROUND * part.size.max())


def free_primitive_of(volume: Volume, part: Part) -> Primitive | None:
    """Return the primitive of a part that can move. A ball is a sphere, or the fit's errors would roll it over."""
    primitive = primitive_of(volume, part, 0)
    if primitive and primitive.kind == "ellipsoid" and is_ball(part):
        return Primitive("sphere", np.full(3, primitive.half.mean()))
    return primitive


def convex_pieces(volume: Volume, part: Part, margin: float) -> list[trimesh.Trimesh]:
    """Cut a part into convex pieces, in its own frame."""
    bent = bool(part.shape.get("bend"))
    rings = 4 * PIECES + 1 if bent else RINGS if volume.rounded else 2
    unit = volume.tessellate(AROUND if volume.polygon is None else 0, rings).vertices
    rings = len(volume.profile(rings)) - 2  # a listed profile keeps all its points
    # The polygons must go round the curves, and not through them.
    swell = 1 / np.cos(np.pi / AROUND)
    unit[:, :2] *= swell if volume.polygon is None else 1
    points = part.solid.deform(unit * (swell if volume.rounded else 1)).double().numpy()
    low, high = points[-2:, None]
    grid = points[:-2].reshape(rings, -1, 3)
    cuts = list(itertools.pairwise(range(0, rings, 4))) if bent else [(0, rings - 1)]
    pieces = [np.concatenate(grid[first : last + 1]) for first, last in cuts]
    pieces[0] = np.concatenate([pieces[0], low])
    pieces[-1] = np.concatenate([pieces[-1], high])
    return [trimesh.convex.convex_hull((piece[:, None] + margin * _AROUND_BALL).reshape(-1, 3)) for piece in pieces]
