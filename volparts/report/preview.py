"""What the HTML report shows of a scene, as plain data."""

from functools import lru_cache
from typing import Any

from volparts.io.export.shapes import ground_patch, low_polygon
from volparts.parts import SceneData
from volparts.vocabulary import Volume
from volparts.vocabulary.colours import colour_of


def preview(scene: SceneData) -> dict[str, Any]:
    scene, ground = scene.conformed(), None
    if scene.ground:
        pose, reach = ground_patch(scene)
        ground = {"pose": pose[:3].round(5).tolist(), "reach": reach}
    parts = [
        {
            "id": part.id,
            "volume": part.volume,
            "probability": round(part.probability, 4),
            "object": part.object,
            "support": part.support,
            "taper": round(part.shape.get("taper", 0), 4),
            "bend": round(part.shape.get("bend", 0), 4),
            **{
                name: [float(f"{v:.5g}") for v in getattr(part, name).ravel()]
                for name in ("size", "rotation", "translation")
            },
        }
        for part in scene.parts
    ]
    return {
        "parts": parts,
        "volumes": {name: _mesh(volume) for name, volume in scene.used_volumes.items()},
        "units": scene.units,
        "ground": ground,
        "unscaled": len(scene.unscaled_parts),
    }


@lru_cache(64)
def _mesh(volume: Volume) -> dict[str, Any]:
    vertices, triangles, _ = low_polygon(volume)
    mesh = {"vertices": vertices.double().numpy().round(4).tolist(), "triangles": triangles.tolist()}
    return mesh | {"colour": colour_of(volume.name)}
