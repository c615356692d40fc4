"""The result file of one photo. docs/results.md describes it."""

import json
from dataclasses import fields, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import ConfigDict, Field, PositiveInt

from volparts.common.errors import VolpartsError
from volparts.common.files import write_atomically
from volparts.common.schemas import BY_NAME, Array, Schema, explained
from volparts.geometry import Camera
from volparts.io.formats import read_versioned
from volparts.parts import Ground, History, Part, Relation, Wall
from volparts.scene import Scene
from volparts.vocabulary import Vocabulary, definitions_of, parse_vocabulary

FORMAT = 3


class _Fields(Schema):
    model_config = ConfigDict(extra="ignore", from_attributes=True)  # users may add fields of their own


class _Image(_Fields):
    file: str | None
    path_digest: str | None
    thumbnail: Annotated[str, Field(pattern="^([0-9a-f]{2})+$")] | None = None
    width: PositiveInt
    height: PositiveInt


class _Camera(_Fields):
    K: Annotated[np.ndarray, Array((3, 3))]
    distortion: tuple[float, ...] | None
    lens: str = "standard"
    source: str
    focal_spread: float = 0.0


class _Result(_Fields):
    """A field has a default if format 1 or 2 lacked it."""

    format: int
    image: _Image
    camera: _Camera
    units: str
    metres_spread: float = 0.0
    ground: Annotated[Ground, BY_NAME] | None = None
    walls: list[Annotated[Wall, BY_NAME]] = Field(default_factory=list)
    objects_from: str = "contact"
    one_scale: bool = False
    unexplained: float | None = None
    overcrowded: bool = False
    parts: list[Part]
    relations: list[Annotated[Relation, BY_NAME]]
    unscaled_parts: list[Part]
    volumes: dict[str, Any]
    dropped_groups: int
    made_from: str | None
    history: Annotated[History, BY_NAME] | None = None


# These are held alike in a Scene and in its file.
SCENE_FIELDS = {entry.name for entry in fields(Scene)} & _Result.model_fields.keys() - {"camera", "volumes"}


def write_result(scene: Scene, path: Path) -> None:
    if path.suffix.lower() != ".json" and path.is_file() and path.read_bytes()[:1] not in b"{":
        raise VolpartsError(f"{path} is not a result file, so it is not replaced")
    write_atomically(path, result_bytes(scene))


def result_bytes(scene: Scene) -> bytes:
    width, height = scene.camera.size
    result = _Result.model_construct(
        format=FORMAT,
        image=_Image.model_construct(
            file=scene.file, path_digest=scene.path_digest, thumbnail=scene.thumbnail, width=width, height=height
        ),
        camera=_Camera.model_validate(scene.camera),
        volumes=definitions_of(scene.volumes),
        metres_spread=scene.metres_spread,
        **{name: getattr(scene, name) for name in SCENE_FIELDS},
    )
    dumped = result.model_dump(warnings=False)
    document = {name: dumped[name] for name in _Result.model_fields}
    for part in document["parts"] + document["unscaled_parts"]:
        if part["name"] is None:
            del part["name"]
    # A line for each field and each part. Indenting every number would take ten times as long.
    encode = partial(json.dumps, allow_nan=False)
    lines = []
    for key, value in document.items():
        if value and isinstance(value, list):
            lines.append(f'"{key}": [\n  ' + ",\n  ".join(map(encode, value)) + "\n ]")
        else:
            lines.append(f'"{key}": {encode(value)}')
    return ("{\n " + ",\n ".join(lines) + "\n}\n").encode()


def read_result(path: Path) -> Scene:
    document = read_versioned(path, "result file", FORMAT)
    try:
        with explained():
            return _scene_of(_Result.model_validate(document))
    except VolpartsError as error:
        raise VolpartsError(f"{path} has a wrong field: {error}") from error


def _scene_of(result: _Result) -> Scene:
    image = result.image
    stored = result.camera
    camera = Camera.parse(stored.K, stored.distortion, (image.width, image.height), stored.lens)
    volumes = dict(_vocabulary(json.dumps(result.volumes))) if result.volumes else {}
    missed = [entry.part for entry in result.history.missed] if result.history else []
    for part in result.parts + result.unscaled_parts + missed:
        if part.volume not in volumes:
            raise VolpartsError(f"{part.volume} is not one of its volumes: {', '.join(volumes)}")
        part.fitted_as = part.fitted_as or part.volume
    return Scene(
        camera=replace(camera, source=stored.source, focal_spread=stored.focal_spread),
        volumes=volumes,
        file=image.file,
        path_digest=image.path_digest,
        thumbnail=image.thumbnail,
        **{name: getattr(result, name) for name in SCENE_FIELDS},
    )


@lru_cache(16)
def _vocabulary(definitions: str) -> Vocabulary:
    """A folder's results share one, and with it the meshes and symmetries that follow from it."""
    return parse_vocabulary(json.loads(definitions))
