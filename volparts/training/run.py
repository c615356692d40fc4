"""The circumstances of one training run: its checked config, its folder and its device."""

import inspect
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer

from volparts.devices import choose_device
from volparts.errors import VolpartsError
from volparts.io.formats import read_json, write_json
from volparts.settings import check_number

# These say where and how fast a run goes, and not what it makes. They may hold private paths.
CIRCUMSTANCES = ("output", "cache", "workers", "device", "backbone", "checkpoint")
COUNTS = {
    "spaces": ("views", "entries", "components", "classifier_steps"),
    "crf": ("scenes", "validation_scenes", "batch", "width"),
}


@dataclass
class Run:
    config: dict[str, Any]
    output: Path
    cache: Path
    device: torch.device
    workers: int

    @classmethod
    def of(cls, config: dict[str, Any]) -> "Run":
        for key, allowed in {"task": ("parts", "cues"), "cues": ("learned", "classic")}.items():
            if config[key] not in allowed:
                raise VolpartsError(f"{key} must be {' or '.join(allowed)}, not {config[key]}")
        if (config["task"], config["cues"]) == ("cues", "classic"):
            raise VolpartsError("classic cues have nothing to train: use task=parts")
        for group, names in (COUNTS | {"cue_network": COUNTS["crf"]}).items():
            for name in names:
                check_number(f"{group}.{name}", config[group][name], 1, 10**7, whole=True)
        if unknown := set(config["trainer"]) - set(inspect.signature(Trainer).parameters):
            raise VolpartsError(f"trainer.{min(unknown)} is not an argument of Lightning's Trainer")
        check_number("crf.calibration_scenes", config["crf"]["calibration_scenes"], 0, 10**7, whole=True)
        check_number("seed", config["seed"], 0, 2**32 - 1, whole=True)
        device = choose_device(config["device"])
        workers = min(os.cpu_count() or 1, 8) if config["workers"] is None else config["workers"]
        check_number("workers", workers, 0, 1024, whole=True)
        output, cache = (Path(config[key]).expanduser() for key in ("output", "cache"))
        return cls(config, output, cache, device, workers)

    @property
    def recipe(self) -> dict[str, Any]:
        return {key: value for key, value in self.config.items() if key not in CIRCUMSTANCES}

    def claim_output(self, inputs: dict[str, Any]) -> None:
        """A folder belongs to one run. Starting the same run there again resumes it; any other is refused."""
        path, mine = self.output / "config.json", self.recipe | inputs
        if path.exists():
            theirs = read_json(path)
            if changed := [key for key in mine if not isinstance(theirs, dict) or theirs.get(key) != mine[key]]:
                raise VolpartsError(f"{self.output} holds a run that differs in `{changed[0]}`: choose another output")
        elif (self.output / "model").exists():
            raise VolpartsError(f"{self.output / 'model'} exists and would be overwritten: choose another output")
        write_json(path, mine)
