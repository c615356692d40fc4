"""`volparts train`."""

from pathlib import Path
from typing import Any

import psutil

from volparts.errors import VolpartsError
from volparts.paths import checkpoint_folder, vocabulary_file
from volparts.settings import Settings, check_choice, check_number

MANY = 10**7
TRAINED = ("crf", "cue_network", "curvature_network", "surfaces")
CHOICES = {
    "task": ("parts", "cues", "surfaces"),
    "cues": ("learned", "classic"),
    "renderer": ("auto", "pytorch3d", "torch"),
    "crf.objective": ("joint", "separate"),
    "surfaces.features": ("cues", "paper"),
    "surfaces.superpixels": ("edges", "colour"),
    "cue_network.further": (True, False),
    "curvature_network.train": (True, False),
    "surfaces.pairwise": (True, False),
}
COUNTS = {
    "seed": (0, 2**32 - 1),
    "spaces.entries": (8, MANY),
    "spaces.views": (50, MANY),
    "spaces.components": (1, 2048),
    "spaces.classifier_steps": (10, MANY),
    "crf.width": (1, MANY),
    "cue_network.width": (20, MANY),
    "crf.calibration_scenes": (0, MANY),
    "surfaces.crops": (0, MANY),
    "crf.test_scenes": (0, MANY),
    "crf.photo_repeats": (1, 1000),
    **{f"{task}.{name}": (1, MANY) for task in TRAINED for name in ("scenes", "validation_scenes", "epochs", "batch")},
}
NUMBERS = {
    "surfaces.ridge": (0, MANY),
    "surfaces.poor_fit": (0, 1),
    "surfaces.balance": (0, 1),
    **{f"{task}.learning_rate": (1e-9, 1) for task in TRAINED},
}


def run(_: list[str], config: dict[str, Any]) -> int:
    config |= {key: [config[key]] for key in ("data", "test") if isinstance(config[key], str)}
    _check(config)
    from volparts.training.tasks import train

    print("The model is in", train(config))
    return 0


def _check(config: dict[str, Any]) -> None:
    def value(key: str) -> Any:
        group, _, name = key.rpartition(".")
        return (config[group] if group else config)[name]

    for key, allowed in (CHOICES | {f"features.{group}": (True, False) for group in config["features"]}).items():
        check_choice(key, value(key), allowed)
    for key, (low, high) in (COUNTS | NUMBERS).items():
        check_number(key, value(key), low, high, whole=key in COUNTS)
    if config["workers"] is not None:
        check_number("workers", config["workers"], 0, 1024, whole=True)
    Settings(T=config["T"], **config["inference"])
    if (config["task"], config["cues"]) == ("cues", "classic"):
        raise VolpartsError("classic cues have nothing to train: use task=parts")
    if config["curvature_network"]["train"] and (config["task"], config["surfaces"]["features"]) != (
        "surfaces",
        "cues",
    ):
        raise VolpartsError("curvature_network.train needs task=surfaces and surfaces.features=cues")
    if config["cue_network"]["width"] % 4:
        raise VolpartsError("cue_network.width must be a multiple of 4")
    if not any(config["features"][group] for group in ("distances", "normals", "missing")):
        raise VolpartsError("labels need one of features.distances, features.normals and features.missing")
    for key in ("vocabulary", "cue_network.vocabulary"):
        vocabulary_file(value(key))
    checkpoint_folder(config["checkpoint"], config["cues"])
    if not config["data"] or not config["cache"]:
        raise VolpartsError("training needs both data and a cache")
    for key in ("data", "test"):
        for name in config[key]:
            if (key, name) != ("data", "rendered") and not Path(name).expanduser().is_file():
                raise VolpartsError(f"{key}: there is no manifest {name}")

    # Rough sizes in bytes, for the paper's five volumes.
    crf, network = config["crf"], config["cue_network"]
    needs = {
        "spaces.views": 250_000 * config["spaces"]["views"],
        "T and spaces.entries": 200 * config["T"] * min(config["spaces"]["entries"], 20 * config["spaces"]["views"]),
        "crf.width and crf.batch": crf["width"]
        * (200 * crf["width"] + 50_000 * max(min(crf["batch"], crf["scenes"]), 100)),
        "cue_network.width and cue_network.batch": 500_000
        * network["width"]
        * network["batch"]
        * (config["task"] == "cues"),
        "curvature_network.batch": 30_000_000
        * config["curvature_network"]["batch"]
        * config["curvature_network"]["train"],
    }
    for keys, size in needs.items():
        if size > (memory := psutil.virtual_memory().total):
            raise VolpartsError(f"{keys} would need about {size / 1e9:.0f} GB, and this machine has {memory / 1e9:.0f}")
