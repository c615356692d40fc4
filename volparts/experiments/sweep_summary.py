"""The runs of a sweep as one table: the mean and spread over seeds for each combination of the other settings."""

import json
import re
import statistics
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from volparts.common.errors import VolpartsError
from volparts.common.outputs import write_by_product
from volparts.common.paths import JOBS
from volparts.io.formats import csv_bytes, figure_bytes, read_json

COUNTS = {"images": "photos", "parts": "parts", "patches": "patches"}  # as metrics.json and the table call them


class Sweep(NamedTuple):
    rows: dict[str, dict[str, list[float]]]  # by settings, then by column, a value for each run
    runs: dict[str, int]
    counts: dict[str, dict[str, int]]  # by settings, how many photos and parts each test set's figures rest on
    common: str  # the commonest values of the settings that vary; a row's name gives only those that differ
    unfinished: dict[str, str]  # why, by name

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows.values() for column in row))


def read_sweep(folder: Path, metrics: list[str]) -> Sweep:
    unfinished = {state.name: state.read_text("utf-8") for state in sorted(folder.glob(f"{JOBS}/[!.]*"))}
    runs = []
    for run in sorted(path.parent for path in folder.glob("*/config.json")):
        if (run / "metrics.json").exists():
            runs.append((_flat(read_json(run / "config.json")), read_json(run / "metrics.json")))
        else:
            unfinished.setdefault(run.name, "has not finished")
    if not runs and not unfinished:
        raise VolpartsError(f"{folder} holds no training runs")

    keys = dict.fromkeys(key for settings, _ in runs for key in settings if key != "seed")
    counts = {key: Counter(settings.get(key) for settings, _ in runs) for key in keys}
    varied = {key: values.most_common(1)[0][0] for key, values in counts.items() if len(values) > 1}
    # What a run read, by its contents, tells runs apart only where their settings do not.
    inputs = {key: varied.pop(key) for key in list(varied) if key.startswith("inputs.")}
    alike = defaultdict(set)
    for settings, _ in runs:
        alike[_name(settings, varied)].add(_name(settings, inputs))

    rows: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    seeds: Counter[str] = Counter()
    sizes: dict[str, dict[str, int]] = defaultdict(dict)
    for settings, results in runs:
        name = _name(settings, varied)
        if len(alike[name]) > 1:
            name += f" (inputs {sorted(alike[name]).index(_name(settings, inputs)) + 1})"
        seeds[name] += 1
        for test, values in results.items():
            for metric in (metric for metric in metrics if isinstance(values.get(metric), int | float)):
                rows[name][f"{test} {metric}"].append(values[metric])
                sizes[name] |= {f"{test} {word}": values[key] for key, word in COUNTS.items() if key in values}
    if runs and not rows:
        raise VolpartsError(f"no run in {folder} has any of the metrics {', '.join(metrics)}")
    order = sorted(
        rows, key=lambda name: [piece.zfill(12) if piece.isdigit() else piece for piece in re.split(r"(\d+)", name)]
    )
    return Sweep(
        {name: rows[name] for name in order}, seeds, sizes, _name(varied, dict.fromkeys(varied), ""), unfinished
    )


def _flat(config: dict[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in config.items():
        flat |= (
            _flat(value, f"{prefix}{key}.")
            if isinstance(value, dict)
            else {prefix + key: json.dumps(value).replace('"', "")}
        )
    return flat


def _name(settings: dict[str, Any], usual: dict[str, Any], otherwise: str = "(base)") -> str:
    # A column is enough to show the one setting of a simple sweep in every row.
    shown = [key for key in usual if settings.get(key) != usual[key] or len(usual) == 1]
    return ", ".join(f"{key}={settings.get(key)}" for key in shown) or otherwise


def write_summary(sweep: Sweep, output: Path) -> str:
    """Writes summary.md, .csv and .png, and returns the Markdown."""
    cells = {
        name: [_mean_and_spread(row.get(column, [])) for column in sweep.columns] for name, row in sweep.rows.items()
    }
    counted = list(dict.fromkeys(column for row in sweep.counts.values() for column in row))
    counts = {name: [str(sweep.counts[name].get(column, "")) for column in counted] for name in cells}
    table = [["Settings", "Runs", *sweep.columns, *counted]]
    table += [[name, str(sweep.runs[name]), *map(_shown, row), *counts[name]] for name, row in cells.items()]
    lines = ["| " + " | ".join(map(_escaped, row)) + " |" for row in table]
    lines.insert(1, "|---" * len(table[0]) + "|")
    lines += [
        "",
        "Mean ± standard deviation over seeds."
        + f" Unless a row says otherwise: {_escaped(sweep.common)}." * bool(sweep.common),
    ]
    if sweep.unfinished:
        lines += [
            "",
            "Failed or missing:",
            "",
            *(f"- {_escaped(name)}: {_escaped(why)}" for name, why in sweep.unfinished.items()),
        ]
    write_by_product(output / "summary.md", "\n".join([*lines, ""]).encode())

    header = [
        "settings",
        "runs",
        *(f"{column} {kind}" for column in sweep.columns for kind in ("mean", "sd")),
        *counted,
    ]
    rows = [
        [name, sweep.runs[name], *(value for cell in row for value in cell), *counts[name]]
        for name, row in cells.items()
    ]
    write_by_product(output / "summary.csv", csv_bytes([header, *rows]))
    if cells:
        _plot(sweep.columns, cells, output / "summary.png")
    return "\n".join(lines)


Cell = tuple[float | None, float | None]


def _mean_and_spread(values: list[float]) -> Cell:
    return statistics.mean(values) if values else None, statistics.stdev(values) if len(values) > 1 else None


def _shown(cell: Cell) -> str:
    return " ± ".join(f"{value:.3f}" for value in cell if value is not None)


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&])", r"\\\1", text)


def _plot(columns: list[str], cells: dict[str, list[Cell]], path: Path) -> None:
    from matplotlib.figure import Figure  # slow to import

    figure = Figure(figsize=(2.5 + 2.2 * len(columns), 1.2 + 0.3 * len(cells)), layout="constrained")
    for index, axes in enumerate(figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]):
        for place, (mean, spread) in enumerate(row[index] for row in cells.values()):
            if mean is not None:
                axes.errorbar(mean, place, xerr=spread, fmt="o", color="C0", capsize=3)
        axes.set_title(columns[index], fontsize=10, parse_math=False)
        axes.set_yticks(range(len(cells)), list(cells), parse_math=False)
        axes.set_ylim(len(cells) - 0.5, -0.5)
        axes.grid(alpha=0.3)
    write_by_product(path, figure_bytes(figure))
