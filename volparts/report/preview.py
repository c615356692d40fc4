"""What the HTML report shows of a scene, as plain data."""

from functools import lru_cache
from typing import Any

import numpy as np

from volparts.draw.labels import probability_text
from volparts.io.export.shapes import ground_patch, low_polygon, material_of
from volparts.parts import Part
from volparts.scene import Scene
from volparts.vocabulary import Volume


def preview(scene: Scene) -> dict[str, Any]:
    scene = scene.conformed()
    ground = None
    if scene.ground:
        pose, reach = ground_patch(scene)
        ground = {"rotation": _short(pose[:3, :3]), "translation": _short(pose[:3, 3]), "reach": reach}
    return {
        "parts": [_part(part) for part in scene.parts],
        "volumes": {part.volume: _mesh(scene.volumes[part.volume]) for part in scene.parts},
        "units": scene.units,
        "ground": ground,
        "walls": [[_short(corner) for corner in wall.corners] for wall in scene.walls],
        "overcrowded": scene.overcrowded,
        "metres_spread": scene.metres_spread,
        "unexplained": scene.unexplained,
        "unscaled": len(scene.unscaled_parts),
        "unscaled_ids": [part.id for part in scene.unscaled_parts],
    }


def _part(part: Part) -> dict[str, Any]:
    """The texts are made here, from the exact values, so that nothing is rounded twice."""
    sides = " \N{MULTIPLICATION SIGN} ".join(f"{side:#.3g}".removesuffix(".") for side in part.size)
    shape = [f"{name} {value:.2f}" for name, value in part.shape.items() if value]
    return {
        "id": part.id,
        "name": part.name or "",
        "volume": part.volume,
        "approximate": bool(part.approximate),
        "colour": material_of(part).colour,
        "probability": float(part.probability),
        "probability_text": probability_text(part.probability),
        "size_text": ", ".join([sides, *shape]),
        "object": part.object,
        "support": part.support,
        "taper": round(part.shape.get("taper", 0), 4),
        "bend": round(part.shape.get("bend", 0), 4),
        "size": _short(part.size),
        "rotation": _short(part.rotation),
        "translation": _short(part.translation),
    }


def _short(values: np.ndarray) -> list[float]:
    return [float(f"{value:.5g}") for value in values.ravel()]


@lru_cache(64)
def _mesh(volume: Volume) -> dict[str, Any]:
    mesh = low_polygon(volume)
    return {"vertices": mesh.vertices.double().numpy().round(4).tolist(), "triangles": mesh.triangles.tolist()}
