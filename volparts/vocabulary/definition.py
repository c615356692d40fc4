"""Reading a vocabulary from YAML. The format is in docs/vocabulary.md."""

import itertools
import math
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from jaxtyping import Float
from pydantic import ConfigDict, Field, PlainValidator
from torch import Tensor

from volparts.common.errors import VolpartsError
from volparts.common.paths import vocabulary_file
from volparts.common.schemas import Schema, explained
from volparts.common.yaml_files import read_yaml
from volparts.vocabulary.volume import Range, Vocabulary, Volume

MOST_CORNERS = 12  # aspects multiply with them; a rounder section is a circle
MOST_POINTS = 16  # of a profile; the fit follows only so many edges of an outline
ROUNDING = 0.02  # radians by which a profile of rounded numbers may seem to bend the wrong way
SQUARE = [[1, -1], [1, 1], [-1, 1], [-1, -1]]


def load_vocabulary(name_or_path: str | Path) -> Vocabulary:
    path = vocabulary_file(name_or_path)
    definitions = read_yaml(path)
    try:
        return parse_vocabulary(definitions)
    except VolpartsError as error:
        raise VolpartsError(f"{path}: {error}") from error


def definitions_of(vocabulary: Vocabulary) -> dict[str, Any]:
    return {name: volume.definition for name, volume in vocabulary.items()}


def parse_vocabulary(definitions: Any) -> Vocabulary:
    if not isinstance(definitions, dict) or not definitions:
        raise VolpartsError("a vocabulary maps each volume's name to its definition")
    return {str(name): _volume(str(name), fields) for name, fields in definitions.items()}


def _range(lowest: float, highest: float, word: str | None = None) -> PlainValidator:
    """Make the reader of a number or [low, high] within some limits. A `word` may stand for it, and gives None."""

    def read(value: Any) -> Range | None:
        if word and value == word:
            return None
        try:
            low, high = map(float, value if isinstance(value, list) else (value, value))
        except (TypeError, ValueError, OverflowError) as error:
            raise ValueError("must be a number or [low, high]") from error
        if not lowest <= low <= high <= highest:
            raise ValueError(f"must run from low to high within [{lowest:g}, {highest:g}]")
        return low, high

    return PlainValidator(read)


def _points(value: Any, least: int, most: int, problem: str) -> Float[Tensor, "n 2"]:
    try:
        points = torch.tensor([[float(x), float(y)] for x, y in value], dtype=torch.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(problem) from error
    if not least <= len(points) <= most or not points.isfinite().all():
        raise ValueError(problem)
    return points


def _section(value: Any) -> Float[Tensor, "n 2"] | None:
    """Read a section's corners, which a circle lacks."""
    if value == "circle":
        return None
    problem = f"must be circle, square or 3 to {MOST_CORNERS} corners of a convex polygon, anticlockwise round (0, 0)"
    corners = _points(SQUARE if value == "square" else value, 3, MOST_CORNERS, problem).float()
    points = torch.view_as_complex(corners)
    sides = points.roll(-1) - points
    turns = (sides.roll(-1) / sides).angle()
    spokes = (points.roll(-1) / points).angle()
    if not (turns.min() > 0 and 0 < spokes.min() <= spokes.max() < 3.14 and turns.sum() < 7):
        raise ValueError(problem)
    return corners * 2 / (corners.amax(0) - corners.amin(0))


def _profile(value: Any) -> str | Float[Tensor, "p 2"]:
    """Read a profile's name or its points. They may run either way along z, and in any unit."""
    if value in ("straight", "round"):
        return value
    points = _points(value, 2, MOST_POINTS, f"must be straight, round, or 2 to {MOST_POINTS} points [radius, z]")
    points = points if points[0, 1] <= points[-1, 1] else points.flip(0)
    # A flat end may be written out, as a step to the axis.
    for end, inner, rest in ((0, 1, slice(1, None)), (-1, -2, slice(-1))):
        if len(points) > 2 and points[end, 0] == 0 and points[end, 1] == points[inner, 1]:
            points = points[rest]
    radius, z = points.T
    if radius.min() < 0 or radius.max() == 0:
        raise ValueError("needs radii that are not negative, and one above 0")
    if z.diff().min() <= 0:
        raise ValueError(
            "turns back along z, so the volume would have a hole, a hollow or a step, as a torus does. A face is found "
            "as one cycle with nothing missing from it, so build the shape of several parts. Each must be convex"
        )
    outline = torch.stack([radius / radius.max(), 2 * (z - z[0]) / (z[-1] - z[0]) - 1], 1)
    headings = torch.view_as_complex(outline.diff(dim=0)).angle()
    if (headings.diff() < -ROUNDING).any():
        raise ValueError(
            "has a waist or a flare, so one side could hide another. Build the shape of several parts. Each must be "
            "convex"
        )
    return outline.float()


class _Size(Schema):
    x: Annotated[Range, _range(1e-3, 1e3)]
    y: Annotated[Range | None, _range(1e-3, 1e3, word="x")]
    z: Annotated[Range, _range(1e-3, 1e3)]


class _Definition(Schema):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    section: Annotated[Any, PlainValidator(_section)]
    profile: Annotated[Any, PlainValidator(_profile)] = "straight"
    size: _Size
    taper: Annotated[Range, _range(0, 1)] = (0.0, 0.0)
    bend: Annotated[Range, _range(0, math.pi)] = (0.0, 0.0)
    usual: dict[Literal["x", "y", "z", "taper", "bend"], Annotated[Range, _range(0, 1e3)]] = Field(default_factory=dict)
    surfaces: list[str] | None = None
    weight: Annotated[Range, _range(1e-3, 1e3)] = (1.0, 1.0)


def _volume(name: str, fields: Any) -> Volume:
    if not isinstance(fields, dict):
        raise VolpartsError(f"{name} must have the fields section and size")
    with explained(f"{name}."):
        definition = _Definition.model_validate(fields)
    size = definition.size
    tied = size.y is None
    allowed = {"x": size.x, "y": size.y or size.x, "z": size.z, "taper": definition.taper, "bend": definition.bend}
    if definition.bend[1] * size.x[1] >= 2 * size.z[0]:
        raise VolpartsError(f"{name}.bend folds the volume into itself: keep bend * size.x below 2 * size.z")

    usual = dict(allowed)
    for key, (low, high) in definition.usual.items():
        if not allowed[key][0] <= low <= high <= allowed[key][1]:
            limits = "[{:g}, {:g}]".format(*allowed[key])
            raise VolpartsError(f"{name}.usual.{key} must run from low to high within {limits}, not {[low, high]}")
        usual[key] = low, high
    if tied:
        usual["y"] = usual["x"]

    polygon = definition.section
    outline = None if isinstance(definition.profile, str) else definition.profile
    rounded = outline is None and definition.profile == "round"
    sides = ["side"] if polygon is None else [f"side{index + 1}" for index in range(len(polygon))]
    is_flat = [not rounded] * 2 if outline is None else (outline[[0, -1], 0] > 0).tolist()
    default_names = [*sides, *itertools.compress(("bottom", "top"), is_flat)]
    surfaces = default_names if definition.surfaces is None else definition.surfaces
    if not len(surfaces) == len(set(surfaces)) == len(default_names):
        raise VolpartsError(f"{name}.surfaces must be {len(default_names)} different names, like {default_names}")
    return Volume(
        name=name,
        polygon=polygon,
        rounded=rounded,
        outline=outline,
        size=(allowed["x"], allowed["y"], allowed["z"]),
        tied=tied,
        taper=definition.taper,
        bend=definition.bend,
        usual=tuple(usual.values()),
        surfaces=tuple(surfaces),
        weight=definition.weight[0],
        definition=fields,
    )
