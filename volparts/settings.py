"""The settings that travel with a checkpoint. configs/train.yaml explains each."""

from dataclasses import dataclass

from volparts.errors import VolpartsError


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

    def __post_init__(self) -> None:
        whole = {
            "T": (4, 1024),
            "side": (64, 1024),
            "largest_side": (0, 1024),
            "cycle_budget": (6, 10**5),
            "most_faces": (1, 400),
            "crf_budget": (10, 10**7),
            "refinement_steps": (0, 1000),
        }
        for name, (low, high) in whole.items():
            check_number(name, getattr(self, name), low, high, whole=True)
        for name in ("tolerance", "threshold"):
            check_number(name, getattr(self, name), 0, 1)


def check_number(name: str, value: object, low: float, high: float, whole: bool = False) -> None:
    kinds = (int,) if whole else (int, float)
    if isinstance(value, bool) or not isinstance(value, kinds) or not low <= value <= high:
        raise VolpartsError(f"{name} must be a {'whole ' * whole}number from {low} to {high}, not {value}")
