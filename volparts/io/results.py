"""The result file of one photo. docs/results.md describes it."""

from pathlib import Path
from typing import Any

import numpy as np

from volparts.errors import VolpartsError
from volparts.geometry import Camera
from volparts.io.formats import read_versioned, write_json
from volparts.scene import Face, Part, Reading, Scene
from volparts.vocabulary import parse_vocabulary

FORMAT = 1
ARRAYS = ("size", "rotation", "translation")


def write_result(scene: Scene, path: Path) -> None:
    camera = scene.camera
    document = {
        "format": FORMAT,
        "image": {
            "file": scene.file,
            "path_digest": scene.path_digest,
            "width": camera.size[0],
            "height": camera.size[1],
        },
        "camera": {"K": camera.K.tolist(), "distortion": list(camera.distortion), "source": camera.source},
        "units": scene.units,
        "parts": [{"id": index, **_part_fields(part)} for index, part in enumerate(scene.parts)],
        "relations": [],
        "volumes": {name: volume.definition for name, volume in scene.volumes.items()},
        "dropped_groups": scene.dropped_groups,
    }
    write_json(path, document)


def read_result(path: Path) -> Scene:
    document = read_versioned(path, "result file", FORMAT)
    try:
        image, camera = document["image"], document["camera"]
        return Scene(
            [_part(fields) for fields in document["parts"]],
            Camera(
                np.array(camera["K"]), (image["width"], image["height"]), tuple(camera["distortion"]), camera["source"]
            ),
            parse_vocabulary(document["volumes"]) if document["volumes"] else {},
            image["file"],
            image["path_digest"],
            document["units"],
            document["dropped_groups"],
        )
    except KeyError as error:
        raise VolpartsError(f"{path} lacks the field {error}") from error


def _part_fields(part: Part) -> dict[str, Any]:
    return {
        "volume": part.volume,
        "probability": part.probability,
        "shape": part.shape,
        **{name: getattr(part, name).tolist() for name in ARRAYS},
        "aspect": part.aspect,
        "faces": [{"surface": face.surface, "outline": face.outline.round(1).tolist()} for face in part.faces],
        "runners_up": [reading._asdict() for reading in part.runners_up],
    }


def _part(fields: dict[str, Any]) -> Part:
    plain = {name: fields[name] for name in ("volume", "probability", "shape", "aspect")}
    arrays: dict[str, Any] = {name: np.array(fields[name]) for name in ARRAYS}
    return Part(
        **plain | arrays,
        faces=[Face(face["surface"], np.array(face["outline"])) for face in fields["faces"]],
        runners_up=[Reading(**reading) for reading in fields["runners_up"]],
    )
