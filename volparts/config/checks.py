"""Checks of the values that users give, and the field types that call for them."""

import math
from dataclasses import Field, field, fields, is_dataclass
from numbers import Integral, Real
from typing import Any, get_args

import numpy as np

from volparts.common.errors import VolpartsError

MOST_PROMPTS = 255  # of one photo


def between(low: float, high: float = 10**7) -> Any:
    return field(metadata={"range": (low, high)})


def one_of(*allowed: str) -> Any:
    return field(metadata={"allowed": allowed})


def check_fields(config: Any, prefix: str = "") -> None:
    """Check the fields of a dataclass, and of those within it."""
    for entry in fields(config):
        value = getattr(config, entry.name)
        if is_dataclass(value):
            check_fields(value, f"{prefix}{entry.name}.")
        else:
            check_field(entry, value, prefix)


def check_field(entry: Field[Any], value: Any, prefix: str = "") -> None:
    name = prefix + entry.name
    types = get_args(entry.type) or (entry.type,)
    if value is None and type(None) in types:
        return
    if "range" in entry.metadata:
        low, high = entry.metadata["range"]
        check_number(name, value, low, high, whole=int in types)
    elif "allowed" in entry.metadata or bool in types:
        check_choice(name, value, entry.metadata.get("allowed", (True, False)))


def check_number(name: str, value: Any, low: float, high: float, whole: bool = False) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral if whole else Real) or not low <= float(value) <= high:
        raise VolpartsError(f"{name} must be a {'whole ' * whole}number from {low} to {high}, not {value}")


def check_choice(name: str, value: object, allowed: tuple[object, ...]) -> None:
    if value not in allowed:
        raise VolpartsError(f"{name} must be {' or '.join(str(choice).lower() for choice in allowed)}, not {value}")


def check_numbers(name: str, values: Any, form: str) -> list[float]:
    """Return some numbers as a list. `form` names them, as in x,y."""
    values = values.tolist() if hasattr(values, "tolist") else values
    flat = np.ravel(np.array(values, object)).tolist()
    if len(flat) != len(form.split(",")) or not all(isinstance(v, Real) and math.isfinite(v) for v in flat):
        raise VolpartsError(f"{name} must be {form}, not {values}")
    return flat


def checked_prompts(box: Any, point: Any, mask: Any) -> tuple[list[list[float]], list[list[float]]]:
    """Check what can be checked without the photo. Return the boxes and the points, of which each may be several."""
    if sum(given is not None for given in (box, point, mask)) > 1:
        raise VolpartsError("give only one of box, point and mask")
    boxes = _rows("box", box, "x0,y0,x1,y1")
    for x0, y0, x1, y1 in boxes:
        if x0 >= x1 or y0 >= y1:
            raise VolpartsError(f"box must be x0,y0,x1,y1 with x0 < x1 and y0 < y1, not {[x0, y0, x1, y1]}")
    return boxes, _rows("point", point, "x,y")


def checked_ground(up: Any, ground: Any) -> tuple[np.ndarray | None, float | None]:
    """Return the up direction and the camera's height. A `ground` is a normal and a height, or those four numbers."""
    height = None
    if ground is not None:
        if up is not None:
            raise VolpartsError("give up or ground, not both")
        if isinstance(ground, list | tuple) and len(ground) == 2:
            ground = [*np.ravel(np.array(ground[0], object)), ground[1]]
        *up, height = check_numbers("ground", ground, "x,y,z,height")
        check_number("the ground's height", height, 1e-6, 1e6)
    if up is None:
        return None, None
    direction = np.array(check_numbers("up", up, "x,y,z"), float)
    if not direction.any():
        raise VolpartsError("the up direction must not be 0,0,0")
    return direction / np.linalg.norm(direction), height


def checked_names(name: Any, prompts: int) -> list[str | None]:
    """Return one for each of so many prompts."""
    if name is None:
        return [None] * prompts
    names = list(name) if isinstance(name, list | tuple) else [name]
    if not prompts:
        raise VolpartsError("name needs a box, a point or a mask")
    if len(names) != prompts:
        raise VolpartsError(f"name must give one name for each object: there are {len(names)} for {prompts}")
    for own in names:
        check_name(own)
    return names


def check_name(name: Any) -> None:
    if not isinstance(name, str | None):
        raise VolpartsError(f"a name must be text, not {name!r}")


def _rows(name: str, values: Any, form: str) -> list[list[float]]:
    """Read one list of numbers in this `form`, or a list of such lists."""
    if values is None:
        return []
    values = values.tolist() if hasattr(values, "tolist") else values
    is_list = isinstance(values, list | tuple)
    has_rows = is_list and len(values) > 0 and np.size(np.array(values[0], object)) == len(form.split(","))
    if has_rows and len(values) > MOST_PROMPTS:
        raise VolpartsError(f"{name} points out {len(values)} objects, and the limit is {MOST_PROMPTS}")
    return [check_numbers(name, row, form) for row in (values if has_rows else [values])]
