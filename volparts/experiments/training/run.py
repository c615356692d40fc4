"""The circumstances of one training run: its config, its folder, its device and its place among the ranks."""

import inspect
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer

from volparts.common.devices import choose_device
from volparts.common.errors import VolpartsError
from volparts.common.files import write_atomically
from volparts.common.memory import keep_freed_memory
from volparts.common.ranks import Rank, launched_rank, usable_cores
from volparts.config import CIRCUMSTANCES
from volparts.config.training import TrainConfig
from volparts.io.formats import json_bytes, read_json


@dataclass
class Run:
    config: TrainConfig
    output: Path
    cache: Path
    device: torch.device
    workers: int
    rank: Rank

    @classmethod
    def of(cls, config: TrainConfig) -> "Run":
        if unknown := set(config.trainer) - set(inspect.signature(Trainer).parameters):
            raise VolpartsError(f"trainer.{min(unknown)} is not an argument of Lightning's Trainer")
        keep_freed_memory()
        rank = launched_rank()
        workers = min(usable_cores(), 8) if config.workers is None else config.workers
        output, cache = (Path(str(folder)).expanduser() for folder in (config.output, config.cache))
        return cls(config, output, cache, choose_device(config.device, rank.on_node), workers, rank)

    @property
    def readers(self) -> int:
        """The number of processes that fetch batches while the device trains. A CPU has no cores to spare for them."""
        return 0 if self.device.type == "cpu" else self.workers

    @property
    def recipe(self) -> dict[str, Any]:
        """The settings that shape the model. Of a file only the name is kept, because checkpoints are passed on."""
        unused = {"all": (), "surfaces": ("recipe",)}.get(self.config.task, ("recipe", "surfaces"))
        recipe = {
            key: value
            for key, value in asdict(self.config).items()
            if key not in (*CIRCUMSTANCES, "checkpoint", *unused)
        }
        recipe["cue_network"] = recipe["cue_network"] | {"vocabulary": Path(recipe["cue_network"]["vocabulary"]).name}
        recipe["trainer"].pop("default_root_dir", None)
        names = {key: [Path(path).stem for path in recipe[key]] for key in ("data", "test")}
        return recipe | names | {"vocabulary": Path(recipe["vocabulary"]).name}

    def wait_for_ranks(self) -> None:
        """The first rank writes what the others are about to read."""
        if self.rank.total > 1 and torch.distributed.is_initialized():
            torch.distributed.barrier()

    def claim_output(self, inputs: dict[str, Any]) -> None:
        """A folder belongs to one run. Starting the same run there again resumes it; any other is refused."""
        path = self.output / "config.json"
        # A sweep's table names its rows and columns after these.
        sets = {key: [set_name(manifest) for manifest in getattr(self.config, key)] for key in ("data", "test")}
        mine = self.recipe | sets | {"inputs": inputs}
        if path.exists():
            theirs = read_json(path)
            if changed := [key for key in mine if not isinstance(theirs, dict) or theirs.get(key) != mine[key]]:
                raise VolpartsError(f"{self.output} holds a run that differs in `{changed[0]}`: choose another output")
        elif taken := [
            name
            for name in ("model", "classic", "cues", "training", "stages", "metrics.json")
            if (self.output / name).exists()
        ]:
            raise VolpartsError(f"{self.output / taken[0]} exists and would be overwritten: choose another output")
        else:
            write_atomically(path, json_bytes(mine))


def set_name(manifest: str) -> str:
    """Return the name under which a run's config.json and metrics.json list a manifest."""
    path = Path(manifest).expanduser().absolute()
    return path.parent.name if path.stem == "manifest" else path.stem
