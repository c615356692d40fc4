"""What the HTML report shows of a scene, as plain data."""

from typing import Any

from volparts.io.export.shapes import ground_patch, low_polygon
from volparts.parts import SceneData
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
    volumes = {}
    for name, volume in scene.used_volumes.items():
        vertices, triangles, _ = low_polygon(volume)
        mesh = {"vertices": vertices.double().numpy().round(4).tolist(), "triangles": triangles.tolist()}
        volumes[name] = mesh | {"colour": colour_of(name)}
    return {
        "parts": parts,
        "volumes": volumes,
        "units": scene.units,
        "ground": ground,
        "unscaled": len(scene.unscaled_parts),
    }
