"""Checking the options of an export, which needs no torch."""

from typing import Any

import numpy as np
from jaxtyping import Float

from volparts.common.errors import VolpartsError
from volparts.config import check_number
from volparts.config.commands import COLLISION_EXPORTS


def check_export_options(kind: str, in_metres: bool, camera_to_world: Any, margin: float) -> None:
    check_number("margin", margin, 0, 1e3)
    if not in_metres and (kind in COLLISION_EXPORTS or read_transform(camera_to_world)[:3, 3].any()):
        what = kind.upper() if kind in COLLISION_EXPORTS else "the shift in camera_to_world"
        raise VolpartsError(
            f"{what} is read as metres, and one photo gives none: supply depth=FILE, use_depth=true, "
            "known_length=METRES or camera_height=METRES (in Python, the model's depth, scene.with_length or "
            "scene.with_camera_height)"
        )
    read_transform(camera_to_world)


def read_transform(values: Any) -> Float[np.ndarray, "4 4"]:
    """Read a rigid transform from its 12 or 16 numbers. None is the identity."""
    problem = "camera_to_world must be the 12 or 16 numbers of a rotation and a shift, row by row"
    try:
        rows = np.array(np.eye(4) if values is None else values, float).reshape(-1, 4)
    except (TypeError, ValueError) as error:
        raise VolpartsError(problem) from error
    matrix = np.concatenate([rows, np.eye(4)[len(rows) :]]) if len(rows) in (3, 4) else np.zeros((4, 4))
    rotation = matrix[:3, :3]
    if not (np.isfinite(matrix).all() and np.allclose(rotation.T @ rotation, np.eye(3), atol=0.01)):
        raise VolpartsError(problem)
    if np.linalg.det(rotation) < 0 or matrix[3].tolist() != [0, 0, 0, 1]:
        raise VolpartsError(f"{problem}; this one mirrors, or is given column by column")
    u, _, vt = np.linalg.svd(rotation)  # typed numbers are rounded
    matrix[:3, :3] = u @ vt
    return matrix
