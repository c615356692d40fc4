"""`-m`: one job for each combination of values, under any of Hydra's launchers.

Jobs may run on other machines, so their states are files: each that has not succeeded has one in `output/.jobs`.
"""

import hashlib
import itertools
import multiprocessing
import re
import shutil
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from volparts.cli.arguments import PATH_KEYS, compose_config, quoted
from volparts.common.errors import VolpartsError
from volparts.common.files import without_folders, write_atomically
from volparts.common.outputs import HIDDEN_FOLDER
from volparts.common.paths import CONFIGS, JOBS
from volparts.config import CIRCUMSTANCES

LONGEST_NAME = 160


def run_sweep(command: str, overrides: list[str], job: Callable[[Any], int]) -> int:
    """Run every job, and return the exit status.

    Each job writes to a folder under `output` that is named after its settings.
    """
    jobs = _jobs(overrides)
    folders = {compose_config(command, arguments).output for arguments in jobs}
    if len(folders) > 1 and any(re.match(r"output=.*(?<!\\)\$\{[\w.]+}", override) for override in overrides):
        raise VolpartsError("output must be the same for all jobs: each gets a folder in it, named after its settings")
    output = Path(min(folders) or ".").expanduser()
    states = [output / JOBS / job_name(arguments) for arguments in jobs]
    for state in states:
        write_atomically(state, b"has not started")

    @hydra.main(str(CONFIGS), command, version_base="1.3")
    def launch(config: DictConfig) -> None:
        _attempt(job, OmegaConf.to_object(config), output, job_name(HydraConfig.get().overrides.task))

    # Hydra writes multirun.yaml over whatever has that name in its folder, and launchers keep their logs there.
    # Both hold this machine's paths. Sweeps may share an output, so each has a folder of its own.
    scratch = output / HIDDEN_FOLDER / f"hydra-{_digest(str(overrides))}"
    # Hydra looks for its arguments here.
    sys.argv[1:] = ["--multirun", *overrides, "hydra.job.chdir=false", f"hydra.sweep.dir={quoted(str(scratch))}"]
    try:
        launch()
    finally:
        (scratch / "multirun.yaml").unlink(missing_ok=True)
    failed = [state for state in states if state.exists()]
    for state in failed:
        print(f"{state.name}: {state.read_text('utf-8')}", file=sys.stderr)
    if failed:
        return 1
    shutil.rmtree(scratch, ignore_errors=True)
    return 0


def _jobs(overrides: list[str]) -> list[list[str]]:
    """List each job's overrides, as Hydra will."""
    choices = {}
    try:
        for override in OverridesParser.create().parse_overrides(overrides):
            is_sweep = override.is_sweep_override()
            values = override.sweep_string_iterator() if is_sweep else [override.get_value_element_as_str()]
            choices[override.get_key_element()] = [f"{override.get_key_element()}={value}" for value in values]
    except HydraException as error:
        raise VolpartsError(str(error).splitlines()[0]) from error
    return [list(job) for job in itertools.product(*choices.values())]


def _attempt(job: Callable[[Any], int], config: Any, output: Path, name: str) -> None:
    # joblib's workers make "loky" the start method, which a process that they spawn is told to use and does not know.
    if multiprocessing.get_start_method(allow_none=True) == "loky":
        multiprocessing.set_start_method("spawn", force=True)
    state = output / JOBS / name
    write_atomically(state, b"was stopped, or is still running")
    try:
        if job(replace(config, output=str(output / name))):
            raise VolpartsError("some of its inputs failed")
        state.unlink()
    except Exception as error:  # whatever one job does, the rest go on
        if not isinstance(error, VolpartsError):
            traceback.print_exc()
        cause = " ".join(str(error).split()) or type(error).__name__
        # `summarize` copies the cause into its tables.
        write_atomically(state, f"failed: {without_folders(cause, _paths_in(config))}".encode(errors="replace"))


def _paths_in(config: Any) -> list[str]:
    paths: list[Any] = []
    for key in PATH_KEYS:
        value = getattr(config, key, None)
        paths += value if isinstance(value, list) else [value]
    return [path for path in paths if isinstance(path, str)]


def job_name(overrides: Sequence[str]) -> str:
    pieces = []
    for key, value in sorted(override.lstrip("+").split("=", 1) for override in overrides):
        if key not in CIRCUMSTANCES and not key.startswith("hydra"):
            value = re.sub(r"['\[\]]", "", value)
            if key in PATH_KEYS and re.search(r"[/\\]", value):
                value = f"{Path(value).name}-{_digest(value)}"
            pieces.append(f"{key}={quote(value, safe='')}")
    name = ",".join(pieces) or "default"
    return name if len(name) <= LONGEST_NAME else f"{name[:LONGEST_NAME]}-{_digest(name)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
