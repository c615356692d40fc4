"""Running Lightning the same way for every task: resumable, with logged curves, in one process or many."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import lightning
import matplotlib.figure
import numpy as np
import torch
from lightning.pytorch.callbacks import ModelCheckpoint, TQDMProgressBar
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch.utils.data import DataLoader, Sampler

from volparts.errors import VolpartsError
from volparts.io.formats import write_figure
from volparts.training.cache import Record, read_record
from volparts.training.run import Run


class Batches(Sampler[list[str]]):
    """Shuffled batches of files, each from one of the groups. Every rank draws the same ones."""

    def __init__(self, groups: Sequence[Sequence[Path]], size: int, seed: int) -> None:
        self.groups, self.size, self.seed, self.epoch = groups, size, seed, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return sum(-(-len(group) // self.size) for group in self.groups)

    def __iter__(self) -> Iterator[list[str]]:
        rng = np.random.default_rng([self.seed, self.epoch])
        shuffled = [[str(group[index]) for index in rng.permutation(len(group))] for group in self.groups]
        batches = [own[first : first + self.size] for own in shuffled for first in range(0, len(own), self.size)]
        return (batches[index] for index in rng.permutation(len(batches)))


class Task(lightning.LightningModule):
    """Ranks divide each batch between them, so their number does not change the steps that training takes."""

    def collate(self, records: list[Record]) -> Any:
        raise NotImplementedError

    def on_before_batch_transfer(self, files: list[str], dataloader_idx: int) -> tuple[Any, float]:
        """This rank's examples, and the factor that makes the mean of the ranks' mean losses that of the batch."""
        ranks, self.batch_size = self.trainer.world_size, len(files)
        own = files[self.global_rank :: ranks]
        # A rank that is left without an example must still take the step, or the others would wait for ever.
        return self.collate([read_record(Path(file)) for file in own or files[:1]]), len(own) * ranks / len(files)

    def record(self, name: str, value: torch.Tensor) -> None:
        self.log(name, value, prog_bar=name.endswith("loss"), batch_size=self.batch_size, sync_dist=True)

    def schedule(self, optimiser: torch.optim.Optimizer) -> dict[str, Any]:
        """A short rise, a plateau, and a linear fall over the second half."""
        steps = int(self.trainer.estimated_stepping_batches)

        def factor(step: int) -> float:
            return max(min((step + 1) / (0.02 * steps + 1), 1, 2 * (1 - step / steps)), 0)

        return {"scheduler": torch.optim.lr_scheduler.LambdaLR(optimiser, factor), "interval": "step"}


class _Files:
    def __getitem__(self, files: list[str]) -> list[str]:
        return files


def fit(run: Run, name: str, module: Task, batches: Sequence[Batches], epochs: int) -> dict[str, float]:
    """Train on the first batches, or go on from the last epoch. Returns the final metrics of the second."""
    training, validation = (DataLoader(_Files(), None, sampler=own) for own in batches)  # type: ignore[arg-type,var-annotated]
    folder = run.output / "training" / name
    options = _parallelism(run) | {key: value for key, value in run.config["trainer"].items() if value is not None}
    if run.rank.total == 1 and (options["devices"] not in (1, [run.device.index]) or options.get("strategy") == "ddp"):
        options["strategy"] = "ddp_spawn"  # plain ddp would start the whole command again in each rank, sweep and all
    # The records are read from the page cache, so loader processes would only add cost.
    warnings.filterwarnings("ignore", ".*does not have many workers")
    warnings.filterwarnings("ignore", "Checkpoint directory .* is not empty")  # it holds the logs too
    last = folder / "last.ckpt"
    defaults: dict[str, Any] = {
        "max_epochs": epochs,
        "log_every_n_steps": min(len(training), 20),
        "logger": CSVLogger(folder, name="logs"),
        "callbacks": [ModelCheckpoint(folder, filename=last.stem, enable_version_counter=False)],
        "num_sanity_val_steps": 0,
        "enable_model_summary": False,
        "use_distributed_sampler": False,
    }
    if options.get("enable_progress_bar", True):
        defaults["callbacks"].append(TQDMProgressBar(refresh_rate=10))
    try:
        trainer = lightning.Trainer(**defaults | options)
    except (TypeError, ValueError, lightning.fabric.utilities.exceptions.MisconfigurationException) as error:
        raise VolpartsError(f"trainer: {error}") from error
    trainer.fit(module, training, validation, ckpt_path=last if last.exists() else None, weights_only=True)
    metrics = dict(trainer.validate(module, validation, verbose=False)[0])
    if run.rank.number == 0:
        _plot_curves(folder)
    return metrics


def _parallelism(run: Run) -> dict[str, Any]:
    rank, device = run.rank, run.device
    if rank.total > 1:
        nodes = rank.total // rank.per_node
        return {"accelerator": device.type, "devices": rank.per_node, "num_nodes": nodes, "strategy": "ddp"}
    # Lightning would take a lone process in a SLURM allocation for the first of many.
    devices = [device.index] if device.type == "cuda" else 1
    return {"accelerator": device.type, "devices": devices, "plugins": [LightningEnvironment()]}


def _plot_curves(folder: Path) -> None:
    curves: dict[str, list[tuple[float, float]]] = {}
    for log in folder.glob("logs/*/metrics.csv"):
        table = np.genfromtxt(log, delimiter=",", names=True, ndmin=1, invalid_raise=False)
        for name in set(table.dtype.names or ()) - {"step", "epoch"}:
            logged = table[np.isfinite(table[name])]
            curves.setdefault(name, []).extend(zip(logged["step"], logged[name], strict=True))
    figure = matplotlib.figure.Figure(figsize=(3.2 * max(len(curves), 1), 3), layout="constrained")
    for number, name in enumerate(sorted(curves), 1):
        axes = figure.add_subplot(1, len(curves), number, title=name, xlabel="step")
        axes.plot(*zip(*sorted(curves[name]), strict=True), ".-", markersize=3)
    write_figure(folder / "curves.png", figure)
