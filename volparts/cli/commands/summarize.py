"""`volparts summarize`: one table and plot for a sweep."""

from pathlib import Path

from volparts.config.commands import SummarizeConfig
from volparts.experiments.sweep_summary import read_sweep, write_summary


def run(arguments: list[str], config: SummarizeConfig) -> int:
    folder = Path(arguments[0]).expanduser()
    sweep = read_sweep(folder, config.metrics or [])
    print(write_summary(sweep, Path(config.output or folder).expanduser()))
    return 1 if sweep.unfinished else 0
