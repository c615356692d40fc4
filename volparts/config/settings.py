"""The settings that travel with a checkpoint.

A checkpoint stores their values, so a changed default affects only models that are trained afterwards. A field that
a stored checkpoint lacks gets its default. If that would make such a model worse, set its value in io/migrations.py.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

from volparts.common.errors import VolpartsError
from volparts.config.checks import between, check_fields, check_number

# Those that a trained model can run with other values of.
ADJUSTABLE = (
    "threshold",
    "approximate",
    "tolerance",
    "side",
    "largest_side",
    "refinement_steps",
    "scene_steps",
    "cycle_budget",
    "most_faces",
    "crf_budget",
    "fitting",
    "filling",
    "placement",
)


@dataclass(frozen=True)
class FaceSearch:
    most_regions: int = 120  # of the oversegmentation
    frame_strength: float = 0.45  # the picture's edge may or may not be a face's
    weakest: float = 0.04  # a union of regions with less support than this is not worth tracing
    rounds: int = 2  # of editing the best unions
    beam: int = 24  # unions edited in a round
    duplicate: float = 0.88  # IoU above which two cycles are the same hypothesis
    most_rivals: int = 5  # better hypotheses that may already cover a new one, on average over its area


@dataclass(frozen=True)
class Grouping:
    adjacent: float = 0.08  # share of either face's contour that must run along the other
    joined: float = 0.2  # the least evidence of a crease between them
    groups_per_face: int = 3  # pairs kept, and triples, for each hypothesis


@dataclass(frozen=True)
class Fitting:
    # Neighbouring errors are far from independent, so each kind of residual counts as this many measurements.
    contour_weight: float = 40.0
    boundary_weight: float = 8.0
    normal_weight: float = 8.0
    support_weight: float = 3.0
    depth_weight: float = 60.0
    depth_noise: float = 0.003  # as a share of the distance
    relief_weight: float = 0.3  # of the depth cue within a part, whose outline and normals say more
    distance_weight: float = 3.0  # and of its distance as a whole
    thickness_weight: float = 1.5
    normal_noise: float = 0.15
    support_noise: float = 0.15
    starts: int = 6  # ASV entries from which each candidate is refined
    finalists: int = 2  # starts that go on after the first third of the steps
    damping: float = 10.0
    longest_step: float = 0.3


@dataclass(frozen=True)
class Filling:
    detail: float = 0.009  # how closely approximate parts follow an object, as a share of its extent
    noise_share: float = 0.3  # of the depth's spread that counts too; the rest is shared by neighbouring pixels
    price: float = 0.008  # the share of its object's pixels that a part must explain
    photo_price: float = 0.003  # and the share of all solids' pixels
    unfitted: float = 0.6  # a first guess is taken to cost this share of what it does, since fitting will mend it
    back_weight: float = 0.6  # of the points at which rays leave the solid, beside those at which they enter
    empty_weight: float = 1.5  # of staying out of empty space, in the same way
    level_weight: float = 0.5  # in measurements, of standing level
    starts: int = 3  # volumes and poses from which each part is refined
    steps: int = 4  # of the solver, in each of two rounds


@dataclass(frozen=True)
class Placement:
    """Of the hypotheses between a scene's parts. A weight counts in measurements whose noise is the tolerance."""

    doubt: float = 3.0  # spreads of the evidence, by which a hypothesis may miss and still be kept
    gap_tolerance: float = 0.05  # in diagonals of a part
    angle_tolerance: float = 0.06  # radians
    size_tolerance: float = 0.1  # as a share of a length
    loose_joint: float = 20.0  # gap tolerances across which an approximate part reaches for its object
    joint_weight: float = 40.0
    apart_weight: float = 20.0
    resting_weight: float = 60.0
    level_weight: float = 40.0
    square_weight: float = 6.0
    axis_weight: float = 3.0
    like_weight: float = 4.0


@dataclass(kw_only=True)
class InferenceSettings:
    """The `inference` group of configs/train.yaml, which explains each."""

    side: int = between(64, 1024)
    largest_side: int = between(0, 1024)
    tolerance: float = between(0, 1)
    cycle_budget: int = between(6, 5000)
    most_faces: int = between(1, 400)
    crf: bool = True
    pairs: bool
    triples: bool
    crf_budget: int = between(10, 10**6)
    threshold: float = between(0, 1)
    refinement_steps: int = between(0, 1000)
    scene_steps: int = between(0, 1000)
    approximate: bool = True


@dataclass(kw_only=True)
class Settings(InferenceSettings):
    T: int = between(4, 1024)
    faces: FaceSearch = FaceSearch()
    grouping: Grouping = Grouping()
    fitting: Fitting = Fitting()
    filling: Filling = Filling()
    placement: Placement = Placement()

    def __post_init__(self) -> None:
        check_fields(self)

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> "Settings":
        """Undo `dataclasses.asdict`."""
        groups: dict[str, Any] = {entry.name: entry.type for entry in fields(cls) if is_dataclass(entry.type)}
        return cls(**stored | {name: group(**stored[name]) for name, group in groups.items()})

    def adjusted(self, changes: Mapping[str, Any]) -> "Settings":
        """Replace some of the ADJUSTABLE settings. A group's value is a dictionary of the fields to replace in it."""
        if unknown := set(changes) - set(ADJUSTABLE):
            raise VolpartsError(f"{min(unknown)} cannot be set on a trained model; choose from {', '.join(ADJUSTABLE)}")
        values = dict(changes)
        for name, change in changes.items():
            if is_dataclass(group := getattr(self, name)):
                values[name] = _adjusted_group(name, group, change)
        return replace(self, **values)

    @property
    def largest_group(self) -> int:
        """The most faces in one part. A triple is made of linked pairs, so it needs them."""
        return 1 + self.crf * (self.pairs + (self.pairs and self.triples))


def _adjusted_group(name: str, group: Any, changes: Any) -> Any:
    types = {entry.name: entry.type for entry in fields(group)}
    if not isinstance(changes, Mapping) or not changes.keys() <= types.keys():
        raise VolpartsError(f"{name} must be a dictionary with some of the keys {', '.join(types)}; not {changes}")
    for key, value in changes.items():
        is_count = types[key] is int
        may_be_zero = key.endswith(("weight", "price", "share"))  # the solver divides by the others
        check_number(f"{name}.{key}", value, 1 if is_count else 0 if may_be_zero else 1e-6, 10**6, whole=is_count)
    return replace(group, **changes)
