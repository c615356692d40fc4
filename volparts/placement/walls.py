"""Walls: the upright planes behind a photo's solids."""

import numpy as np
from jaxtyping import Float

from volparts.parts import Ground, Wall
from volparts.placement.survey import Survey

MOST_WALLS = 4
SMALLEST = 0.04  # the share of the picture that a wall must cover
POINTS = 600
TRIALS = 80
ON_WALL = 1.5  # spreads of the depth, by which a wall's pixels may miss it
ROUGHNESS = 0.012  # as a share of the distance, since pictures and doors stand out from a wall


def find_walls(survey: Survey) -> list[Wall]:
    """Find them as lines in the view from above, the largest first. Each reaches down to any ground."""
    on_wall = survey.on_wall & (survey.objects == 0)
    up = survey.horizon.up
    if on_wall.mean() < SMALLEST:
        return []
    rng = np.random.default_rng(0)
    chosen = rng.choice(np.flatnonzero(on_wall), POINTS)
    points = survey.points().reshape(-1, 3)[chosen].astype(float)
    tolerances = (ON_WALL * survey.distance_spread.ravel()[chosen] + ROUGHNESS) * points[:, 2]
    walls = []
    for _ in range(MOST_WALLS):
        first, second = points[rng.integers(len(points), size=(2, TRIALS))]
        normals = np.cross(second - first, up)
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
        misses = np.abs(normals @ points.T - (normals * first).sum(1, keepdims=True)) / tolerances
        # A plane through the camera holds a column of pixels at any depth, and is no wall.
        is_seen = np.abs((normals * first).sum(1)) > 0.15 * np.linalg.norm(first, axis=1)
        held = misses[((1 - misses**2).clip(0).sum(1) * is_seen).argmax()] < 1
        if held.sum() / POINTS * on_wall.mean() < SMALLEST or not is_seen.any():
            break
        walls.append(_wall_through(points[held], up, survey.horizon.ground))
        points = points[~held]
        tolerances = tolerances[~held]
        if len(points) / POINTS * on_wall.mean() < SMALLEST:
            break
    return walls


def _wall_through(points: Float[np.ndarray, "n 3"], up: Float[np.ndarray, " 3"], ground: Ground | None) -> Wall:
    heights = points @ up
    from_above = points - np.outer(heights, up)
    middle = from_above.mean(0)
    along = np.linalg.eigh(np.cov(from_above.T)).eigenvectors[:, -1]
    along *= -np.sign(np.cross(along, up) @ middle)  # so that the wall faces the camera
    normal = np.cross(along, up)
    left, right = np.quantile((from_above - middle) @ along, [0.01, 0.99])
    bottom, top = np.quantile(heights, [0.01, 0.99])
    bottom = min(bottom, -ground.height) if ground else bottom
    corners = [middle + x * along + z * up for x, z in ((left, bottom), (right, bottom), (right, top), (left, top))]
    return Wall(normal, -float(normal @ middle), np.array(corners))
