"""Checks of the values that users give, and the field types that call for them."""

import math
from dataclasses import Field, field, fields, is_dataclass
from numbers import Integral, Real
from typing import Any, get_args

import numpy as np

from volparts.common.errors import VolpartsError


def between(low: float, high: float = 10**7) -> Any:
    return field(metadata={"range": (low, high)})


def one_of(*allowed: str) -> Any:
    return field(metadata={"allowed": allowed})


def check_fields(config: Any, prefix: str = "") -> None:
    """Of a dataclass, and of those within it."""
    for entry in fields(config):
        value = getattr(config, entry.name)
        if is_dataclass(value):
            check_fields(value, f"{prefix}{entry.name}.")
        else:
            check_field(entry, value, prefix)


def check_field(entry: Field[Any], value: Any, prefix: str = "") -> None:
    name, types = prefix + entry.name, get_args(entry.type) or (entry.type,)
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
    """`form` names them, as in x,y."""
    flat = np.ravel(np.array(values, object)).tolist()
    if len(flat) != len(form.split(",")) or not all(isinstance(v, Real) and math.isfinite(v) for v in flat):
        raise VolpartsError(f"{name} must be {form}, not {values}")
    return flat


def check_prompt(box: Any = None, point: Any = None, mask: Any = None) -> None:
    """What can be checked without the photo."""
    if sum(given is not None for given in (box, point, mask)) > 1:
        raise VolpartsError("give only one of box, point and mask")
    if point is not None:
        check_numbers("point", point, "x,y")
    if box is not None:
        x0, y0, x1, y1 = check_numbers("box", box, "x0,y0,x1,y1")
        if x0 >= x1 or y0 >= y1:
            raise VolpartsError(f"box must be x0,y0,x1,y1 with x0 < x1 and y0 < y1, not {box}")
