"""Running Lightning the same way for every task: resumable, with logged curves, in one process or many."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightning
import matplotlib.figure
import numpy as np
import torch
from jaxtyping import Int
from lightning.pytorch.callbacks import ModelCheckpoint, TQDMProgressBar
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader, Dataset, Sampler

from volparts.common.errors import VolpartsError
from volparts.common.outputs import write_by_product
from volparts.data.cache import Sample, read_sample, worker_options
from volparts.experiments.training.cluster import DieOnSigterm, parallelism
from volparts.experiments.training.run import Run
from volparts.io.formats import figure_bytes


class Batches(Sampler[list[Any]]):
    """Shuffled batches of items, each from one of the groups. Every rank draws the same ones.

    Lightning's distributed sampler repeats items to even out the ranks, which would change the exact likelihood.
    """

    def __init__(
        self, groups: Sequence[Sequence[Any]], size: int, seed: int, read: Callable[[Any], Sample] = read_sample
    ) -> None:
        self.groups = groups
        self.size = size
        self.seed = seed
        self.read = read
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return sum(-(-len(group) // self.size) for group in self.groups)

    def __iter__(self) -> Iterator[list[Any]]:
        shuffled = [[group[index] for index in self.order(len(group))] for group in self.groups]
        for first in range(0, max(map(len, shuffled)), self.size):
            yield from (group[first : first + self.size] for group in shuffled if first < len(group))

    def order(self, count: int) -> Int[np.ndarray, " count"]:
        return np.random.default_rng([self.seed, self.epoch]).permutation(count)


class StaggeredBatches(Batches):
    """Shows each item `epochs` times, but brings new ones in at an even pace, so that they can be made on the way."""

    STAY = 0.25  # how long an item stays in use, as a share of the time that it takes to bring them all in

    def __init__(self, *arguments: Any, epochs: int) -> None:
        super().__init__(*arguments)
        self.epochs = epochs

    def order(self, count: int) -> Int[np.ndarray, " count"]:
        times = np.arange(count) / count + self.STAY * np.random.default_rng(self.seed).random((self.epochs, count))
        return times.argsort(None).reshape(times.shape)[self.epoch] % count


@dataclass
class _Shares(Dataset[tuple[Any, float, int]]):
    read: Callable[[Any], Sample]
    collate: Callable[[list[Sample]], Any]
    rank: int
    ranks: int

    def __getitem__(self, items: list[Any]) -> tuple[Any, float, int]:
        """Return this rank's examples, the factor that makes the ranks' mean loss the batch's, and the batch's size."""
        share = items[self.rank :: self.ranks]
        # A rank that is left without an example must still take the step, or the others would wait for ever.
        return self.collate([*map(self.read, share or items[:1])]), len(share) * self.ranks / len(items), len(items)


class Task(lightning.LightningModule):
    """Ranks divide each batch between them, so their number does not change the steps that training takes."""

    training_batches: Batches
    validation_batches: Batches
    workers: int

    @staticmethod
    def collate(records: list[Sample]) -> Any:
        raise NotImplementedError

    def train_dataloader(self) -> DataLoader[Any]:
        self.training_batches.set_epoch(self.current_epoch)  # on resuming, workers read before Lightning sets it
        return self._loader(self.training_batches, self.workers)

    def val_dataloader(self) -> DataLoader[Any]:
        return self._loader(self.validation_batches, 0)

    def _loader(self, batches: Batches, workers: int) -> DataLoader[Any]:
        shares = _Shares(batches.read, self.collate, self.global_rank, self.trainer.world_size)
        # The default `collate_fn` would make tensors of the arrays that must stay on the host.
        if not workers:
            return DataLoader(shares, None, sampler=batches, collate_fn=tuple)
        options: dict[str, Any] = worker_options(workers) | {"persistent_workers": True}
        return DataLoader(
            shares, None, sampler=batches, collate_fn=tuple, pin_memory=True, prefetch_factor=4, **options
        )

    def on_before_batch_transfer(self, share: tuple[Any, float, int], dataloader_idx: int) -> tuple[Any, float]:
        examples, factor, self.batch_size = share
        return examples, factor

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["callbacks"] = {}  # ModelCheckpoint's state is absolute paths, and resuming needs none of it

    def record(self, name: str, value: torch.Tensor) -> None:
        self.log(name, value, prog_bar=name.endswith("loss"), batch_size=self.batch_size, sync_dist=True)

    def schedule(self, optimiser: torch.optim.Optimizer) -> dict[str, Any]:
        """Make a short rise, a plateau, and a linear fall over the second half."""
        steps = int(self.trainer.estimated_stepping_batches)

        def factor(step: int) -> float:
            return max(min((step + 1) / (0.02 * steps + 1), 1, 2 * (1 - step / steps)), 0)

        return {"scheduler": torch.optim.lr_scheduler.LambdaLR(optimiser, factor), "interval": "step"}


def fit(run: Run, name: str, module: Task, batches: Sequence[Batches], epochs: int) -> dict[str, float]:
    """Train on the first batches, or go on from the last epoch. Returns the final metrics of the second."""
    module.training_batches, module.validation_batches = batches
    module.workers = run.readers
    folder = run.output / "training" / name
    options = parallelism(run) | {key: value for key, value in run.config.trainer.items() if value is not None}
    if run.rank.total == 1 and (options["devices"] not in (1, [run.device.index]) or options.get("strategy") == "ddp"):
        options["strategy"] = "ddp_spawn"  # plain ddp would start the whole command again in each rank, sweep and all
    warnings.filterwarnings("ignore", ".*does not have many workers")
    warnings.filterwarnings("ignore", "Checkpoint directory .* is not empty")  # it holds the logs too
    warnings.filterwarnings("ignore", "Found .* in eval mode")  # where batch normalisation must keep its statistics
    last = folder / "last.ckpt"
    defaults: dict[str, Any] = {
        "max_epochs": epochs,
        "log_every_n_steps": min(len(batches[0]), 20),
        "logger": CSVLogger(folder, name="logs"),
        "callbacks": [ModelCheckpoint(folder, filename=last.stem, enable_version_counter=False), DieOnSigterm()],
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
    trainer.fit(module, ckpt_path=last if last.exists() else None, weights_only=True)
    metrics = dict(trainer.validate(module, verbose=False)[0])
    if run.rank.number == 0:
        _plot_curves(folder)
    return metrics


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
    write_by_product(folder / "curves.png", figure_bytes(figure))
