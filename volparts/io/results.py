"""The result file of one photo. docs/results.md describes it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from volparts.common.errors import VolpartsError
from volparts.common.files import write_atomically
from volparts.geometry import Camera
from volparts.io.formats import json_bytes, read_versioned
from volparts.parts import Face, Part, Reading, Relation, SceneData
from volparts.vocabulary import Vocabulary, definitions_of, parse_vocabulary

FORMAT = 1
ARRAYS = {"size": (3,), "rotation": (3, 3), "translation": (3,)}


def write_result(scene: SceneData, path: Path) -> None:
    if path.suffix.lower() != ".json" and path.is_file() and path.read_bytes()[:1] not in b"{":
        raise VolpartsError(f"{path} is not a result file, so it is not replaced")
    write_atomically(path, result_bytes(scene))


def result_bytes(scene: SceneData) -> bytes:
    camera = scene.camera
    parts = [{"id": index, **_part_fields(part)} for index, part in enumerate(scene.parts + scene.unscaled_parts)]
    document = {
        "format": FORMAT,
        "image": {
            "file": scene.file,
            "path_digest": scene.path_digest,
            "width": camera.size[0],
            "height": camera.size[1],
        },
        "camera": {
            "K": camera.K.tolist(),
            "distortion": camera.distortion,
            "lens": camera.lens,
            "source": camera.source,
        },
        "units": scene.units,
        "parts": parts[: len(scene.parts)],
        "relations": [relation._asdict() for relation in scene.relations],
        "unscaled_parts": parts[len(scene.parts) :],
        "volumes": definitions_of(scene.volumes),
        "dropped_groups": scene.dropped_groups,
        "made_from": scene.made_from,
    }
    return json_bytes(document)


def read_result(path: Path) -> SceneData:
    document = read_versioned(path, "result file", FORMAT)
    try:
        image, camera = document["image"], document["camera"]
        size = image["width"], image["height"]
        stored = Camera.parse(camera["K"], camera["distortion"], size, camera.get("lens", "standard"))
        volumes = parse_vocabulary(document["volumes"]) if document["volumes"] else {}
        return SceneData(
            [_part(fields, volumes) for fields in document["parts"]],
            replace(stored, source=camera["source"]),
            volumes,
            image["file"],
            image["path_digest"],
            document["units"],
            document["dropped_groups"],
            [
                Relation(**fields | {name: tuple(fields[name]) for name in ("parts", "attached")})
                for fields in document["relations"]
            ],
            [_part(fields, volumes) for fields in document["unscaled_parts"]],
            document["made_from"],
        )
    except KeyError as error:
        raise VolpartsError(f"{path} lacks the field {error}") from error
    except (TypeError, ValueError, AttributeError, OverflowError, VolpartsError) as error:
        raise VolpartsError(f"{path} has a wrong field: {error}") from error


def _part_fields(part: Part) -> dict[str, Any]:
    return {
        "volume": part.volume,
        "probability": part.probability,
        "shape": part.shape,
        **{name: getattr(part, name).tolist() for name in ARRAYS},
        "object": part.object,
        "unseen": part.unseen,
        "aspect": part.aspect,
        "faces": [{"surface": face.surface, "outline": face.outline.round(1).tolist()} for face in part.faces],
        "runners_up": [reading._asdict() for reading in part.runners_up],
    }


def _part(fields: dict[str, Any], volumes: Vocabulary) -> Part:
    size, rotation, translation = (np.array(fields[name], float).reshape(shape) for name, shape in ARRAYS.items())
    return Part(
        volumes[fields["volume"]].name,
        float(fields["probability"]),
        size,
        {name: float(value) for name, value in dict(fields["shape"]).items()},
        rotation,
        translation,
        fields["aspect"],
        [Face(face["surface"], np.array(face["outline"], float).reshape(-1, 2)) for face in fields["faces"]],
        [Reading(**reading) for reading in fields["runners_up"]],
        list(fields["unseen"]),
        int(fields["object"]),
    )
