"""Manifests: a JSON list with one record for each photo. docs/data.md describes them."""

import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from volparts.common.errors import VolpartsError
from volparts.config.checks import checked_prompts
from volparts.io.formats import read_json

DESCRIPTIONS = ("source", "licence", "labels", "background", "category", "notes")
RECORD_KEYS = (
    "file",
    "width",
    "height",
    "K",
    "parts",
    "complete",
    "depth",
    "depth_scale",
    "mask",
    "split",
    "ground",
    "surface",
    "box",
    "point",
    "name",
)
PART_KEYS = (
    "volume",
    "box",
    "also",
    "size",
    "shape",
    "rotation",
    "translation",
    "faces",
    "object_name",
    "object",
    "optional",
)


@dataclass
class LabelledPart:
    volume: str
    also: list[str] = field(default_factory=list)  # other acceptable volumes
    box: list[float] | None = None
    size: list[float] | None = None
    shape: dict[str, float] = field(default_factory=dict)
    rotation: list[list[float]] | None = None
    translation: list[float] | None = None
    faces: list[list[list[float]]] = field(default_factory=list)  # polygons
    object_name: str | None = None
    object: int | None = None  # shared by the parts of one physical thing
    optional: bool = False  # it may be missed


@dataclass
class Record:
    path: Path
    K: list[list[float]] | None = None
    size: tuple[int, int] | None = None  # that K and the labels belong to
    depth: Path | None = None
    depth_scale: float | None = None
    mask: Path | None = None
    split: str | None = None
    parts: list[LabelledPart] = field(default_factory=list)
    complete: bool = False
    ground: tuple[list[float], float] | None = None  # its normal, and the camera's height in metres
    surface: Path | None = None  # points on the whole outer surface of the object that `mask` marks
    box: Any = None  # these three are as the model takes them
    point: Any = None
    name: Any = None

    @property
    def prompts(self) -> dict[str, Any]:
        """Of a mask, a box and a point, the first that it has."""
        kind = next((kind for kind in ("mask", "box", "point") if getattr(self, kind) is not None), None)
        return {kind: getattr(self, kind), "name": self.name} if kind else {}


def read_manifest(path: Path, labels: bool = False) -> list[Record]:
    """`parts`, `complete`, `ground` and `surface` are read only with `labels`."""
    records = read_json(path)
    if not isinstance(records, list):
        raise VolpartsError(f"{path}: a manifest is a JSON list with one record for each photo")
    found = []
    for number, fields in enumerate(records, 1):
        try:
            found.append(_record(fields, path.parent, labels))
        except VolpartsError as error:
            name = f" ({fields['file']})" if isinstance(fields, dict) and isinstance(fields.get("file"), str) else ""
            raise VolpartsError(f"{path}: record {number}{name}: {error}") from error
    return found


def locate(folder: Path, name: str) -> Path:
    """Backslashes part folders, as Windows saves them, unless a file's own name holds them."""
    return folder / (name if "\\" not in name or os.path.exists(folder / name) else name.replace("\\", "/"))


def check_K(K: Any) -> None:
    _numbers("K", K, 3, 3)
    if min(K[0][0], K[1][1]) <= 0 or K[1][0] or list(K[2]) != [0, 0, 1]:
        raise VolpartsError(f"K must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]] with positive fx and fy, not {K}")


def _record(fields: Any, folder: Path, labels: bool) -> Record:
    fields = _known(fields, RECORD_KEYS + DESCRIPTIONS, "file")
    paths = {key: locate(folder, _text(key, fields[key])) for key in ("file", "depth", "mask") if key in fields}
    record = Record(
        paths["file"], fields.get("K"), None, paths.get("depth"), fields.get("depth_scale"), paths.get("mask")
    )
    if record.K is not None:
        check_K(record.K)
    for key in {"width", "height", "depth_scale"} & set(fields):
        if _numbers(key, fields[key]) <= 0:
            raise VolpartsError(f"{key} must be positive, not {fields[key]}")
    if "width" in fields and "height" in fields:
        record.size = round(fields["width"]), round(fields["height"])
    record.box = fields.get("box")
    record.point = fields.get("point")
    record.name = fields.get("name")
    checked_prompts(record.box, None, None)
    checked_prompts(None, record.point, None)
    record.split = fields.get("split")
    if record.split not in (None, "train", "test"):
        raise VolpartsError(f"split must be train or test, not {record.split}")
    if labels and "ground" in fields:
        ground = _known(fields["ground"], ("normal", "height"))
        record.ground = (
            _numbers("ground.normal", ground.get("normal"), 3),
            _numbers("ground.height", ground.get("height")),
        )
        if abs(math.hypot(*ground["normal"]) - 1) > 0.02:
            raise VolpartsError(f"ground.normal must have a length of 1, not {ground['normal']}")
    if labels and "surface" in fields:
        record.surface = locate(folder, _text("surface", fields["surface"]))
        if not (record.mask and record.K):
            raise VolpartsError("a surface needs the record's mask and K")
    if labels:
        record.complete = fields.get("complete", False)
        if not isinstance(record.complete, bool):
            raise VolpartsError(f"complete must be true or false, not {record.complete!r}")
        for number, part in enumerate(_list("parts", fields.get("parts", [])), 1):
            try:
                record.parts.append(_part(part))
            except VolpartsError as error:
                raise VolpartsError(f"part {number}: {error}") from error
        if record.K is None and any(part.rotation for part in record.parts):
            raise VolpartsError("a posed part needs the record's K")
    return record


def _part(fields: Any) -> LabelledPart:
    part = LabelledPart(**_known(fields, PART_KEYS, "volume"))
    for name in [part.volume, *_list("also", part.also)]:
        _text("volume", name)
    if type(part.object) not in (int, type(None)):
        raise VolpartsError(f"object must be a whole number, not {part.object!r}")
    if not isinstance(part.optional, bool):
        raise VolpartsError(f"optional must be true or false, not {part.optional!r}")
    for key, shape in {"box": (4,), "size": (3,), "rotation": (3, 3), "translation": (3,)}.items():
        if getattr(part, key) is not None:
            _numbers(key, getattr(part, key), *shape)
    part.shape = {key: _numbers(key, value) for key, value in _known(part.shape, ("taper", "bend")).items()}
    for polygon in _list("faces", part.faces):
        _numbers("a face", polygon, max(len(_list("a face", polygon)), 3), 2)
    if part.box and (part.box[0] >= part.box[2] or part.box[1] >= part.box[3]):
        raise VolpartsError(f"box must be x0, y0, x1, y1 with x0 < x1 and y0 < y1, not {part.box}")
    if part.size and part.rotation and part.translation:
        (a, b, c), (d, e, f), (g, h, i) = part.rotation
        determinant = a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)
        if any(abs(value - 1) > 0.02 for value in (determinant, *(math.hypot(*row) for row in part.rotation))):
            raise VolpartsError(f"rotation is not a rotation matrix: {part.rotation}")
        if min(*part.size, part.translation[2]) <= 0:
            raise VolpartsError("size, and the z of translation, must be positive")
    elif part.rotation or part.translation:
        raise VolpartsError("a pose needs all of size, rotation and translation")
    elif not part.box and not part.faces:
        raise VolpartsError("it needs a box, a pose or faces")
    return part


def _known(fields: Any, keys: tuple[str, ...], required: str | None = None) -> dict[str, Any]:
    if not isinstance(fields, dict):
        raise VolpartsError(f"{fields!r} is not an object with fields such as {keys[0]}")
    if unknown := set(fields) - set(keys):
        raise VolpartsError(f"{min(unknown)} is not a field; choose from {', '.join(keys)}")
    if required and fields.get(required) is None:
        raise VolpartsError(f"it needs a `{required}`")
    return {key: value for key, value in fields.items() if value is not None}


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str) or not value or "\0" in value:
        raise VolpartsError(f"{name} must be a name, not {value!r}")
    return value


def _list(name: str, value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise VolpartsError(f"{name} must be a list, not {value!r}")
    return value


def _numbers(name: str, value: Any, *shape: int) -> Any:
    def fits(inner: Any, sides: tuple[int, ...]) -> bool:
        if sides:
            return isinstance(inner, list) and len(inner) == sides[0] and all(fits(entry, sides[1:]) for entry in inner)
        return type(inner) in (int, float) and abs(inner) < 1e15

    if not fits(value, shape):
        raise VolpartsError(
            f"{name} must be {'x'.join(map(str, shape)) + ' numbers' if shape else 'a number'}, not {value!r}"
        )
    return value
