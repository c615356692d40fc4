"""Between a command line as people type it and Hydra, whose grammar rejects many ordinary paths."""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from volparts.errors import VolpartsError
from volparts.paths import CONFIGS

PATH_KEYS = ("output", "cache", "checkpoint", "backbone", "mask", "vocabulary", "cue_network.vocabulary")
LIST_KEYS = ("K", "distortion", "box", "point")
Job = Callable[[dict[str, Any]], int]


class Call(NamedTuple):
    inputs: list[str]
    overrides: list[str]
    sweep: bool
    help: bool


def split_arguments(command: str, arguments: list[str]) -> Call:
    """An argument is an override if it starts with a known key, and otherwise an input, as is all after `--`."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    options = {argument for argument in arguments[:end] if argument.startswith("-")}
    if unknown := options - {"-m", "--multirun", "-h", "--help"}:
        raise VolpartsError(f"{min(unknown)} is not an option; settings are written key=value (see --help)")
    config = yaml.safe_load((CONFIGS / f"{command}.yaml").read_bytes())
    keys = {*config, *(key for group in config["defaults"] if isinstance(group, dict) for key in group)}

    call = Call([], [], bool(options & {"-m", "--multirun"}), bool(options & {"-h", "--help"}))
    for argument in arguments[:end]:
        setting = re.fullmatch(r"(\+*(\w+)[\w./]*)=(.*)", argument, re.DOTALL)
        if setting and setting[2] in keys:
            adding = "++" if setting[1].startswith("trainer.") else ""  # any of the Trainer's arguments may be set
            call.overrides.append(f"{adding}{setting[1]}={_for_hydra(setting[1], setting[3], call.sweep)}")
        elif setting and not os.path.exists(argument) and not re.search(r"\.[A-Za-z]+$", argument):
            raise VolpartsError(f"{setting[1]} is not a setting (see --help)")
        elif argument not in options:
            call.inputs.append(argument)
    call.inputs.extend(arguments[end + 1 :])
    if command == "infer" and not call.inputs and not call.help:
        raise VolpartsError("give at least one photo, folder or manifest (see --help)")
    if command == "train" and call.inputs:
        raise VolpartsError(f"{call.inputs[0]} is not a setting (see --help)")
    return call


def _for_hydra(key: str, value: str, sweep: bool) -> str:
    if key in LIST_KEYS and value != "null":
        return f"[{value.strip('[]')}]"
    if key not in PATH_KEYS or value == "null":
        return value
    paths = value.split(",") if sweep and key not in ("output", "cache") else [value]
    return ",".join(QuotedString(path.replace("${", r"\${"), Quote.single).with_quotes() for path in paths)


def compose_config(command: str, overrides: list[str]) -> dict[str, Any]:
    try:
        with hydra.initialize_config_dir(str(CONFIGS), version_base="1.3"):
            return _plain(hydra.compose(command, overrides))
    except (HydraException, OmegaConfBaseException) as error:
        raise VolpartsError(str(error).splitlines()[0]) from error


def run_sweep(command: str, overrides: list[str], job: Job) -> int:
    """Each job writes to a folder under `output` that is named after the settings which the sweep varies."""
    statuses = [0]

    @hydra.main(str(CONFIGS), command, version_base="1.3")
    def launch(config: DictConfig) -> None:
        varied = sorted(set(HydraConfig.get().overrides.task) - set(overrides))
        name = ",".join(quote(override.lstrip("+").replace("'", ""), safe="=") for override in varied) or "default"
        try:
            statuses.append(job(_plain(config) | {"output": str(Path(config.output, name))}))
        except VolpartsError as error:
            print(f"{name}: {error}", file=sys.stderr)
            statuses.append(1)

    sys.argv[1:] = ["--multirun", *overrides]  # where Hydra looks for them
    launch()
    return max(statuses)


def _plain(config: DictConfig) -> Any:
    return OmegaConf.to_container(config, resolve=True)
