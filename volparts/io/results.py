"""The result file of one photo. docs/results.md describes it."""

import json
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from volparts.common.errors import VolpartsError
from volparts.common.files import write_atomically
from volparts.config.checks import check_choice, check_name
from volparts.geometry import Camera
from volparts.io.formats import read_versioned
from volparts.parts import OPEN_SIDES, Face, Ground, History, Missed, Part, Reading, Relation, SceneData, Wall
from volparts.vocabulary import Vocabulary, definitions_of, parse_vocabulary

FORMAT = 3
ARRAYS = {"size": (3,), "rotation": (3, 3), "translation": (3,)}


def write_result(scene: SceneData, path: Path) -> None:
    if path.suffix.lower() != ".json" and path.is_file() and path.read_bytes()[:1] not in b"{":
        raise VolpartsError(f"{path} is not a result file, so it is not replaced")
    write_atomically(path, result_bytes(scene))


def result_bytes(scene: SceneData) -> bytes:
    camera, ground, parts = scene.camera, scene.ground, [*map(_part_fields, scene.parts + scene.unscaled_parts)]
    document = {
        "format": FORMAT,
        "image": {
            "file": scene.file,
            "path_digest": scene.path_digest,
            "thumbnail": scene.thumbnail,
            "width": camera.size[0],
            "height": camera.size[1],
        },
        "camera": {
            "K": camera.K.tolist(),
            "distortion": camera.distortion,
            "lens": camera.lens,
            "source": camera.source,
            "focal_spread": camera.focal_spread,
        },
        "units": scene.units,
        "ground": ground and {"normal": ground.normal.tolist(), "height": ground.height},
        "walls": [
            {"normal": wall.normal.tolist(), "offset": wall.offset, "corners": wall.corners.tolist()}
            for wall in scene.walls
        ],
        "objects_from": scene.objects_from,
        "one_scale": scene.one_scale,
        "unexplained": scene.unexplained,
        "overcrowded": scene.overcrowded,
        "parts": parts[: len(scene.parts)],
        "relations": [relation._asdict() for relation in scene.relations],
        "unscaled_parts": parts[len(scene.parts) :],
        "volumes": definitions_of(scene.volumes),
        "dropped_groups": scene.dropped_groups,
        "made_from": scene.made_from,
        "history": scene.history and _history_fields(scene.history),
    }
    # A line for each field and each part. Indenting every number would take ten times as long.
    encode = partial(json.dumps, allow_nan=False)
    lines = [
        f'"{key}": '
        + ("[\n  " + ",\n  ".join(map(encode, value)) + "\n ]" if value and type(value) is list else encode(value))
        for key, value in document.items()
    ]
    return ("{\n " + ",\n ".join(lines) + "\n}\n").encode()


def read_result(path: Path) -> SceneData:
    """Format 1 has no ground, supports or estimated lens, and 2 no approximate parts, which the defaults say."""
    document = read_versioned(path, "result file", FORMAT)
    try:
        image, camera, ground = document["image"], document["camera"], document.get("ground")
        size = image["width"], image["height"]
        stored = Camera.parse(camera["K"], camera["distortion"], size, camera.get("lens", "standard"))
        volumes = dict(_vocabulary(json.dumps(document["volumes"]))) if document["volumes"] else {}
        return SceneData(
            [_part(fields, volumes) for fields in document["parts"]],
            replace(stored, source=camera["source"], focal_spread=float(camera.get("focal_spread", 0))),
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
            ground and Ground(np.array(ground["normal"], float).reshape(3), float(ground["height"])),
            document.get("objects_from", "contact"),
            one_scale=bool(document.get("one_scale", False)),
            unexplained=None if document.get("unexplained") is None else float(document["unexplained"]),
            overcrowded=bool(document.get("overcrowded", False)),
            walls=[*map(_wall, document.get("walls", []))],
            history=_history(document["history"], volumes) if document.get("history") else None,
            thumbnail=image.get("thumbnail") and bytes.fromhex(image["thumbnail"]).hex(),
        )
    except KeyError as error:
        raise VolpartsError(f"{path} lacks the field {error}") from error
    except (TypeError, ValueError, AttributeError, OverflowError, VolpartsError) as error:
        raise VolpartsError(f"{path} has a wrong field: {error}") from error


@lru_cache(16)
def _vocabulary(definitions: str) -> Vocabulary:
    """A folder's results share one, and with it the meshes and symmetries that follow from it."""
    return parse_vocabulary(json.loads(definitions))


def _wall(fields: dict[str, Any]) -> Wall:
    normal, corners = np.array(fields["normal"], float).reshape(3), np.array(fields["corners"], float).reshape(4, 3)
    return Wall(normal, float(fields["offset"]), corners)


def _history_fields(history: History) -> dict[str, Any]:
    missed = [{"part": _part_fields(part), "frames": frames} for part, frames in history.missed]
    return {"ids": history.ids, "objects": history.objects, "missed": missed}


def _history(fields: dict[str, Any], volumes: Vocabulary) -> History:
    missed = tuple(Missed(_part(entry["part"], volumes), int(entry["frames"])) for entry in fields["missed"])
    return History(int(fields["ids"]), int(fields["objects"]), missed)


def _part_fields(part: Part) -> dict[str, Any]:
    return {
        "id": part.id,
        **({} if part.name is None else {"name": part.name}),
        "volume": part.volume,
        "fitted_as": part.fitted_as,
        "probability": part.probability,
        "approximate": part.approximate,
        "shape": part.shape,
        **{name: getattr(part, name).tolist() for name in ARRAYS},
        "object": part.object,
        "support": part.support,
        "open_side": part.open_side,
        "unseen": part.unseen,
        "aspect": part.aspect,
        "faces": [{"surface": face.surface, "outline": face.outline.round(1).tolist()} for face in part.faces],
        "runners_up": [reading._asdict() for reading in part.runners_up],
    }


def _part(fields: dict[str, Any], volumes: Vocabulary) -> Part:
    check_name(fields.get("name"))
    check_choice("open_side", fields.get("open_side"), (None, *OPEN_SIDES))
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
        str(fields.get("support", "none")),
        int(fields["id"]),
        bool(fields.get("approximate", False)),
        name=fields.get("name"),
        fitted_as=fields.get("fitted_as", fields["volume"]),
        open_side=fields.get("open_side"),
    )
