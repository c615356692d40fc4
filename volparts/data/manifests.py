"""Manifests: a JSON list with one record for each photo. docs/data.md describes them."""

import math
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, StrictBool, StrictInt, ValidationInfo, field_validator, model_validator

from volparts.common.errors import VolpartsError
from volparts.common.schemas import Number, Positive, Schema, explained
from volparts.config.checks import checked_prompts
from volparts.io.formats import read_json

DESCRIPTIONS = ("source", "licence", "labels", "background", "category", "notes")  # for people, and not read
LABELS = ("parts", "complete", "ground", "surface")
ROUNDING = 0.02  # by which the length of a unit vector may be out


def locate(folder: Path, name: str) -> Path:
    """Backslashes part folders, as Windows saves them, unless a file's own name holds them."""
    return folder / (name if "\\" not in name or os.path.exists(folder / name) else name.replace("\\", "/"))


def _located(name: Any, info: ValidationInfo) -> Path:
    if isinstance(name, Path):
        return name
    if not isinstance(name, str) or not name or "\0" in name:
        raise ValueError("must be a file's name")
    return locate((info.context or {})["folder"], name)


File = Annotated[Path, BeforeValidator(_located)]
Name = Annotated[str, Field(min_length=1)]
Pixel = Annotated[list[Number], Field(min_length=2, max_length=2)]
Vector = Annotated[list[Number], Field(min_length=3, max_length=3)]
Matrix = Annotated[list[Vector], Field(min_length=3, max_length=3)]


class _Fields(Schema):
    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, fields: Any) -> Any:
        """A field that is null counts as absent."""
        if not isinstance(fields, dict):
            return fields
        return {key: value for key, value in fields.items() if value is not None}


class LabelledPart(_Fields):
    volume: Name
    also: list[Name] = Field(default_factory=list)  # other acceptable volumes
    box: Annotated[list[Number], Field(min_length=4, max_length=4)] | None = None
    size: Vector | None = None
    shape: dict[Literal["taper", "bend"], Number] = Field(default_factory=dict)
    rotation: Matrix | None = None
    translation: Vector | None = None
    faces: list[Annotated[list[Pixel], Field(min_length=3)]] = Field(default_factory=list)  # polygons
    object_name: Any = None
    object: StrictInt | None = None  # shared by the parts of one physical thing
    optional: StrictBool = False  # it may be missed

    @field_validator("box")
    @classmethod
    def _check_box(cls, box: list[float]) -> list[float]:
        x0, y0, x1, y1 = box
        if x0 >= x1 or y0 >= y1:
            raise ValueError("must be x0, y0, x1, y1 with x0 < x1 and y0 < y1")
        return box

    @field_validator("rotation")
    @classmethod
    def _check_rotation(cls, rows: list[list[float]]) -> list[list[float]]:
        if not np.allclose([np.linalg.det(rows), *np.linalg.norm(rows, axis=1)], 1, atol=ROUNDING):
            raise ValueError("must be a rotation matrix")
        return rows

    @model_validator(mode="after")
    def _check_place(self) -> Self:
        if self.size and self.rotation and self.translation:
            if min(*self.size, self.translation[2]) <= 0:
                raise ValueError("needs a positive size, and a positive z in its translation")
        elif self.rotation or self.translation:
            raise ValueError("needs all of size, rotation and translation for a pose")
        elif not self.box and not self.faces:
            raise ValueError("needs a box, a pose or faces")
        return self


class LabelledGround(_Fields):
    normal: Vector
    height: Number  # of the camera, in metres

    @field_validator("normal")
    @classmethod
    def _check_normal(cls, normal: list[float]) -> list[float]:
        if abs(math.hypot(*normal) - 1) > ROUNDING:
            raise ValueError("must have a length of 1")
        return normal


class Record(_Fields):
    path: File = Field(alias="file")
    K: Matrix | None = None
    width: Positive | None = None  # of the picture that K and the labels belong to
    height: Positive | None = None
    depth: File | None = None
    depth_scale: Positive | None = None
    mask: File | None = None
    split: Literal["train", "test"] | None = None
    parts: list[LabelledPart] = Field(default_factory=list)
    complete: StrictBool = False
    ground: LabelledGround | None = None
    surface: File | None = None  # points on the whole outer surface of the object that `mask` marks
    box: Any = None  # these three are as the model takes them
    point: Any = None
    name: Any = None

    @property
    def size(self) -> tuple[int, int] | None:
        return (round(self.width), round(self.height)) if self.width and self.height else None

    @property
    def prompts(self) -> dict[str, Any]:
        """The first of a mask, a box and a point that it has, with any name."""
        kind = next((kind for kind in ("mask", "box", "point") if getattr(self, kind) is not None), None)
        return {kind: getattr(self, kind), "name": self.name} if kind else {}

    @field_validator("K")
    @classmethod
    def _check_K(cls, K: list[list[float]]) -> list[list[float]]:
        if min(K[0][0], K[1][1]) <= 0 or K[1][0] or K[2] != [0, 0, 1]:
            raise ValueError("must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]] with positive fx and fy")
        return K

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        checked_prompts(self.box, None, None)
        checked_prompts(None, self.point, None)
        if self.surface and not (self.mask and self.K):
            raise ValueError("needs a mask and K for its surface")
        if self.K is None and any(part.rotation for part in self.parts):
            raise ValueError("needs K for its posed parts")
        return self


def read_manifest(path: Path, labels: bool = False) -> list[Record]:
    """Read and check a manifest. `parts`, `complete`, `ground` and `surface` are read only with `labels`."""
    records = read_json(path)
    if not isinstance(records, list):
        raise VolpartsError(f"{path}: a manifest is a JSON list with one record for each photo")
    unread = DESCRIPTIONS if labels else DESCRIPTIONS + LABELS
    found = []
    for number, fields in enumerate(records, 1):
        name = f"record {number}"
        if isinstance(fields, dict):
            fields = {key: value for key, value in fields.items() if key not in unread}
            if isinstance(fields.get("file"), str):
                name += f" ({fields['file']})"
        try:
            with explained():
                found.append(Record.model_validate(fields, context={"folder": path.parent}))
        except VolpartsError as error:
            raise VolpartsError(f"{path}: {name}: {error}") from error
    return found
