"""The settings that travel with a checkpoint. configs/train.yaml explains each.

With the checks that all settings share, which need no torch.
"""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from volparts.errors import VolpartsError

# These say where and how fast a command runs, and not what it makes.
CIRCUMSTANCES = ("output", "cache", "workers", "device", "backbone")
# Those that a trained model can run with other values of.
ADJUSTABLE = (
    "threshold",
    "tolerance",
    "side",
    "largest_side",
    "refinement_steps",
    "cycle_budget",
    "most_faces",
    "crf_budget",
)


@dataclass(frozen=True)
class Settings:
    T: int
    side: int
    largest_side: int
    tolerance: float
    cycle_budget: int
    most_faces: int
    crf_budget: int
    threshold: float
    refinement_steps: int
    pairs: bool
    triples: bool

    @property
    def largest_group(self) -> int:
        """Of faces in one part. A triple is made of linked pairs, so it needs them."""
        return 1 + self.pairs + (self.pairs and self.triples)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_setting(name, value)


def check_setting(name: str, value: object) -> None:
    whole = {
        "T": (4, 1024),
        "side": (64, 1024),
        "largest_side": (0, 1024),
        "cycle_budget": (6, 5000),
        "most_faces": (1, 400),
        "crf_budget": (10, 10**6),
        "refinement_steps": (0, 1000),
    }
    if name in ("pairs", "triples"):
        check_choice(name, value, (True, False))
    else:
        check_number(name, value, *whole.get(name, (0, 1)), whole=name in whole)


def check_number(name: str, value: Any, low: float, high: float, whole: bool = False) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral if whole else Real) or not low <= float(value) <= high:
        raise VolpartsError(f"{name} must be a {'whole ' * whole}number from {low} to {high}, not {value}")


def check_choice(name: str, value: object, allowed: tuple[object, ...]) -> None:
    if value not in allowed:
        raise VolpartsError(f"{name} must be {' or '.join(str(own).lower() for own in allowed)}, not {value}")


def check_numbers(name: str, values: Any, form: str) -> list[float]:
    """`form` names them, as in x,y."""
    flat = np.ravel(np.array(values, object)).tolist()
    if len(flat) != len(form.split(",")) or not all(isinstance(v, Real) and math.isfinite(v) for v in flat):
        raise VolpartsError(f"{name} must be {form}, not {values}")
    return flat


def check_selection(box: Any = None, point: Any = None, mask: Any = None) -> None:
    """What can be checked without the photo."""
    if sum(given is not None for given in (box, point, mask)) > 1:
        raise VolpartsError("give only one of box, point and mask")
    if point is not None:
        check_numbers("point", point, "x,y")
    if box is not None:
        x0, y0, x1, y1 = check_numbers("box", box, "x0,y0,x1,y1")
        if x0 >= x1 or y0 >= y1:
            raise VolpartsError(f"box must be x0,y0,x1,y1 with x0 < x1 and y0 < y1, not {box}")
