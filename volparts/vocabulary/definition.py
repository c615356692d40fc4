"""Reading a vocabulary from YAML. The format is in docs/vocabulary.md."""

import itertools
import math
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from volparts.common.errors import VolpartsError
from volparts.common.paths import vocabulary_file
from volparts.common.yaml_files import read_yaml
from volparts.vocabulary.volume import Range, Vocabulary, Volume

FIELDS = ("section", "profile", "size", "taper", "bend", "usual", "surfaces", "weight")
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


def _volume(name: str, fields: Any) -> Volume:
    if not isinstance(fields, dict):
        raise VolpartsError(f"{name} must have the fields section and size")
    if unknown := [str(field) for field in fields if field not in FIELDS]:
        raise VolpartsError(f"{name}.{unknown[0]} is not a field; choose from {', '.join(FIELDS)}")
    polygon = _section(f"{name}.section", fields.get("section"))
    profile = fields.get("profile", "straight")
    outline = None if profile in ("straight", "round") else _outline(f"{name}.profile", profile)

    sizes = fields.get("size")
    if not isinstance(sizes, dict) or set(sizes) != set("xyz"):
        raise VolpartsError(f"{name}.size must give x, y and z")
    tied = sizes["y"] == "x"
    x, y, z = (_range(f"{name}.size.{axis}", sizes[axis], 1e-3, 1e3) for axis in ("xxz" if tied else "xyz"))
    taper = _range(f"{name}.taper", fields.get("taper", 0), 0, 1)
    bend = _range(f"{name}.bend", fields.get("bend", 0), 0, math.pi)
    if bend[1] * x[1] >= 2 * z[0]:
        raise VolpartsError(f"{name}.bend folds the volume into itself: keep bend * size.x below 2 * size.z")

    usual = _usual(f"{name}.usual", fields.get("usual", {}), {"x": x, "y": y, "z": z, "taper": taper, "bend": bend})
    usual["y"] = usual["x" if tied else "y"]

    sides = ["side"] if polygon is None else [f"side{index + 1}" for index in range(len(polygon))]
    is_flat = [profile == "straight"] * 2 if outline is None else (outline[[0, -1], 0] > 0).tolist()
    default_names = [*sides, *itertools.compress(("bottom", "top"), is_flat)]
    surfaces = fields.get("surfaces", default_names)
    if not isinstance(surfaces, list) or not len(surfaces) == len(set(map(str, surfaces))) == len(default_names):
        raise VolpartsError(f"{name}.surfaces must be {len(default_names)} different names, like {default_names}")
    weight, _ = _range(f"{name}.weight", fields.get("weight", 1), 1e-3, 1e3)
    return Volume(
        name=name,
        polygon=polygon,
        rounded=profile == "round",
        outline=outline,
        size=(x, y, z),
        tied=tied,
        taper=taper,
        bend=bend,
        usual=tuple(usual.values()),
        surfaces=tuple(map(str, surfaces)),
        weight=weight,
        definition=fields,
    )


def _outline(field: str, value: Any) -> Float[Tensor, "p 2"]:
    """Read a profile's points. They may run either way along z, and in any unit."""
    problem = f"{field} must be straight, round, or a list of 2 to {MOST_POINTS} points [radius, z], not {value}"
    try:
        points = torch.tensor([[float(radius), float(z)] for radius, z in value], dtype=torch.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise VolpartsError(problem) from error
    if not 2 <= len(points) <= MOST_POINTS or not points.isfinite().all():
        raise VolpartsError(problem)
    points = points if points[0, 1] <= points[-1, 1] else points.flip(0)
    # A flat end may be written out, as a step to the axis.
    for end, inner, rest in ((0, 1, slice(1, None)), (-1, -2, slice(-1))):
        if len(points) > 2 and points[end, 0] == 0 and points[end, 1] == points[inner, 1]:
            points = points[rest]
    radius, z = points.T
    if radius.min() < 0 or radius.max() == 0:
        raise VolpartsError(f"{field} needs radii that are not negative, and one above 0")
    if z.diff().min() <= 0:
        raise VolpartsError(
            f"{field} turns back along z, so the volume would have a hole, a hollow or a step, as a torus does. A face "
            "is found as one cycle with nothing missing from it, so a volume must be convex: build it of several parts"
        )
    outline = torch.stack([radius / radius.max(), 2 * (z - z[0]) / (z[-1] - z[0]) - 1], 1)
    headings = torch.view_as_complex(outline.diff(dim=0)).angle()
    if (headings.diff() < -ROUNDING).any():
        raise VolpartsError(
            f"{field} has a waist or a flare, so one side could hide another. A volume must be convex: build it of "
            "several parts"
        )
    return outline.float()


def _usual(field: str, value: Any, allowed: dict[str, Range]) -> dict[str, Range]:
    if not isinstance(value, dict) or not set(value) <= set(allowed):
        raise VolpartsError(f"{field} must give narrower ranges for some of {', '.join(allowed)}")
    return allowed | {key: _range(f"{field}.{key}", given, *allowed[key]) for key, given in value.items()}


def _range(field: str, value: Any, lowest: float, highest: float) -> Range:
    try:
        low, high = map(float, value if isinstance(value, list) else (value, value))
    except (TypeError, ValueError, OverflowError) as error:
        raise VolpartsError(f"{field} must be a number or [low, high], not {value}") from error
    if not lowest <= low <= high <= highest:
        raise VolpartsError(f"{field} must run from low to high within [{lowest:g}, {highest:g}], not {value}")
    return low, high


def _section(field: str, value: Any) -> Float[Tensor, "n 2"] | None:
    if value == "circle":
        return None
    problem = (
        f"{field} must be circle, square or 3 to {MOST_CORNERS} corners of a convex polygon, anticlockwise round (0, 0)"
    )
    try:
        corners = torch.tensor(SQUARE if value == "square" else [[float(x), float(y)] for x, y in value]).float()
    except (TypeError, ValueError) as error:
        raise VolpartsError(problem) from error
    if not 3 <= len(corners) <= MOST_CORNERS:
        raise VolpartsError(problem)
    points = torch.view_as_complex(corners)
    sides = points.roll(-1) - points
    turns, spokes = (sides.roll(-1) / sides).angle(), (points.roll(-1) / points).angle()
    if not (turns.min() > 0 and 0 < spokes.min() <= spokes.max() < 3.14 and turns.sum() < 7):
        raise VolpartsError(problem)
    return corners * 2 / (corners.amax(0) - corners.amin(0))
