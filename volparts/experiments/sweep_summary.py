"""The runs of a sweep as one table: the mean and spread over seeds for each combination of the other settings."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from volparts.common.errors import VolpartsError
from volparts.common.outputs import write_by_product
from volparts.common.paths import JOBS
from volparts.io.formats import csv_bytes, figure_bytes, read_json

COUNTS = {"images": "photos", "parts": "parts", "patches": "patches"}  # as metrics.json and the table call them


class Sweep(NamedTuple):
    """Each table has a row for each combination of settings."""

    runs: pd.Series
    means: pd.DataFrame  # with a column for each test set and metric
    spreads: pd.DataFrame
    counts: pd.DataFrame  # how many photos and parts each test set's figures rest on
    common: str  # the commonest values of the settings that vary; a row's name gives only those that differ
    unfinished: dict[str, str]  # why, by name


def read_sweep(folder: Path, metrics: list[str]) -> Sweep:
    unfinished = {state.name: state.read_text("utf-8") for state in sorted(folder.glob(f"{JOBS}/[!.]*"))}
    finished = []
    for run in sorted(path.parent for path in folder.glob("*/config.json")):
        if (run / "metrics.json").exists():
            finished.append(run)
        else:
            unfinished.setdefault(run.name, "has not finished")
    if not finished and not unfinished:
        raise VolpartsError(f"{folder} holds no training runs")

    names, common = _names([read_json(run / "config.json") for run in finished])
    results = [_figures(read_json(run / "metrics.json"), metrics) for run in finished]
    figures = pd.DataFrame([figures for figures, _ in results], names).dropna(how="all")
    counts = pd.DataFrame([counts for _, counts in results], names, dtype="Int64")
    if finished and figures.empty:
        raise VolpartsError(f"no run in {folder} has any of the metrics {', '.join(metrics)}")
    order = sorted(set(figures.index), key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(12), name))
    return Sweep(
        runs=pd.Series([names.count(name) for name in order], order, dtype=int),
        means=figures.groupby(level=0).mean().loc[order],
        spreads=figures.groupby(level=0).std().loc[order],
        counts=counts.groupby(level=0).last().loc[order],
        common=common,
        unfinished=unfinished,
    )


def _figures(results: dict[str, Any], metrics: list[str]) -> tuple[dict[str, float], dict[str, int]]:
    """Return one run's wanted metrics on each test set, and the counts that they rest on."""
    figures: dict[str, float] = {}
    counts: dict[str, int] = {}
    for test, values in results.items():
        own = {f"{test} {name}": values[name] for name in metrics if isinstance(values.get(name), int | float)}
        if own:
            figures |= own
            counts |= {f"{test} {word}": values[key] for key, word in COUNTS.items() if key in values}
    return figures, counts


def _names(configs: list[dict[str, Any]]) -> tuple[list[str], str]:
    """Name each run by the settings in which it differs from most. Also list what those usually are."""
    as_text = json.loads(json.dumps(configs), parse_int=str, parse_float=str)  # or pandas would make 16 into 16.0
    settings = pd.json_normalize(as_text).drop(columns="seed", errors="ignore")
    settings = settings.map(lambda value: json.dumps(value).replace('"', "").replace("NaN", "null"))
    varied = settings.loc[:, settings.nunique() > 1]
    inputs = varied.filter(regex=r"^inputs\.")
    varied = varied.drop(columns=inputs.columns)
    usual = {key: values.value_counts(sort=False).idxmax() for key, values in varied.items()}

    def name(run: dict[str, str]) -> str:
        # The one setting of a simple sweep is shown in every row.
        return ", ".join(f"{key}={run[key]}" for key in usual if run[key] != usual[key] or len(usual) == 1) or "(base)"

    names = [name(varied.loc[run].to_dict()) for run in varied.index]
    # What a run read, by its contents, tells runs apart only where their settings do not.
    read = pd.Series([",".join(row) for row in inputs.to_numpy()], dtype=object)
    for own_name, alike in read.groupby(names) if names else ():
        if alike.nunique() > 1:
            for run, number in alike.rank(method="dense").items():
                names[run] = f"{own_name} (inputs {number:.0f})"
    return names, ", ".join(f"{key}={value}" for key, value in usual.items())


def write_summary(sweep: Sweep, output: Path) -> str:
    """Write summary.md, .csv and .png, and return the Markdown."""
    markdown = _markdown(sweep)
    write_by_product(output / "summary.md", f"{markdown}\n".encode())
    columns = {"runs": sweep.runs}
    for column in sweep.means:
        columns |= {f"{column} mean": sweep.means[column], f"{column} sd": sweep.spreads[column]}
    table = pd.DataFrame(columns).join(sweep.counts).astype(object)
    rows = table.where(table.notna(), None).itertuples()
    write_by_product(output / "summary.csv", csv_bytes([["settings", *table.columns], *rows]))
    if len(table):
        write_by_product(output / "summary.png", figure_bytes(_plot(sweep)))
    return markdown


def _markdown(sweep: Sweep) -> str:
    means = sweep.means.map("{:.3f}".format, na_action="ignore").fillna("")
    spreads = sweep.spreads.map(" ± {:.3f}".format, na_action="ignore").fillna("")
    table = sweep.runs.to_frame("Runs").join(means + spreads).join(sweep.counts.astype("string").fillna(""))
    rows = [["Settings", *table.columns], *table.itertuples()]
    lines = ["| " + " | ".join(_escaped(str(cell)) for cell in row) + " |" for row in rows]
    lines.insert(1, "|---" * len(rows[0]) + "|")
    note = "Mean ± standard deviation over seeds."
    if sweep.common:
        note += f" Unless a row says otherwise: {_escaped(sweep.common)}."
    lines += ["", note]
    if sweep.unfinished:
        lines += ["", "Failed or missing:", ""]
        lines += [f"- {_escaped(name)}: {_escaped(why)}" for name, why in sweep.unfinished.items()]
    return "\n".join(lines)


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&])", r"\\\1", text)


def _plot(sweep: Sweep) -> Figure:
    rows, columns = sweep.means.shape
    figure = Figure(figsize=(2.5 + 2.2 * columns, 1.2 + 0.3 * rows), layout="constrained")
    for axes, column in zip(figure.subplots(1, columns, sharey=True, squeeze=False)[0], sweep.means, strict=True):
        axes.errorbar(sweep.means[column], range(rows), xerr=sweep.spreads[column].fillna(0), fmt="o", capsize=3)
        axes.set_title(column, fontsize=10, parse_math=False)
        axes.set_yticks(range(rows), list(sweep.means.index), parse_math=False)
        axes.set_ylim(rows - 0.5, -0.5)
        axes.grid(alpha=0.3)
    return figure
