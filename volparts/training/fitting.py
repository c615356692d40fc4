"""Running Lightning the same way for every task: resumable, with progress bars and logged curves."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import lightning
import matplotlib.figure
import numpy as np
from lightning.pytorch.callbacks import ModelCheckpoint, TQDMProgressBar
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader

from volparts.training.run import Run


def fit(
    run: Run, task: str, module: lightning.LightningModule, loaders: Sequence[DataLoader], epochs: int
) -> dict[str, float]:
    """Train, or go on from the task's last epoch. Returns the final validation metrics."""
    training, validation = loaders
    folder, device = run.output / "training" / task, run.device
    options: dict[str, Any] = {key: value for key, value in run.config["trainer"].items() if value is not None}
    # The records are read from memory or the page cache, so loader processes would only add cost.
    warnings.filterwarnings("ignore", ".*does not have many workers")
    warnings.filterwarnings("ignore", "Checkpoint directory .* is not empty")  # it holds the logs too
    last = folder / "last.ckpt"
    defaults: dict[str, Any] = {
        "max_epochs": epochs,
        "accelerator": device.type,
        "devices": [device.index or 0] if device.type == "cuda" else 1,
        "log_every_n_steps": min(len(training), 20),
        "logger": CSVLogger(folder, name="logs"),
        "callbacks": [ModelCheckpoint(folder, filename=last.stem, enable_version_counter=False)],
        "num_sanity_val_steps": 0,
        "enable_model_summary": False,
    }
    if options.get("enable_progress_bar", True):
        defaults["callbacks"].append(TQDMProgressBar(refresh_rate=10))
    trainer = lightning.Trainer(**defaults | options)
    trainer.fit(module, training, validation, ckpt_path=last if last.exists() else None, weights_only=True)
    metrics = dict(trainer.validate(module, validation, verbose=False)[0])
    if trainer.is_global_zero:
        _plot_curves(folder)
    return metrics


def _plot_curves(folder: Path) -> None:
    curves: dict[str, list[tuple[float, float]]] = {}
    for log in folder.glob("logs/*/metrics.csv"):
        table = np.genfromtxt(log, delimiter=",", names=True, ndmin=1)
        for name in set(table.dtype.names or ()) - {"step", "epoch"}:
            logged = table[np.isfinite(table[name])]
            curves.setdefault(name, []).extend(zip(logged["step"], logged[name], strict=True))
    figure = matplotlib.figure.Figure(figsize=(3.2 * len(curves), 3), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(curves), squeeze=False)[0], sorted(curves), strict=True):
        axes.plot(*zip(*sorted(curves[name]), strict=True), ".-", markersize=3)
        axes.set(title=name, xlabel="step")
    figure.savefig(folder / "curves.png")


def warm_then_cool(step: int, steps: int) -> float:
    """The learning rate's factor: a short rise, a plateau, and a linear fall over the second half."""
    return max(min((step + 1) / (0.02 * steps + 1), 1, 2 * (1 - step / steps)), 0)
