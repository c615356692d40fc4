"""Between a command line as people type it and Hydra, whose grammar rejects many ordinary paths."""

import difflib
import os
import re
from typing import Any, NamedTuple

import hydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from volparts.errors import VolpartsError
from volparts.paths import CONFIGS

PATH_LIST_KEYS = ("data", "test")
PATH_KEYS = (
    "output",
    "cache",
    "checkpoint",
    "backbone",
    "mask",
    "depth",
    "index",
    "objects",
    "models",
    "vocabulary",
    "cue_network.vocabulary",
    *PATH_LIST_KEYS,
)
LIST_KEYS = (
    "K",
    "distortion",
    "box",
    "point",
    "export",
    "known_length",
    "camera_to_world",
    "metrics",
    "rendered.objects",
)
# The least and the most inputs of each command, and what they are.
INPUTS = {
    **dict.fromkeys(("infer", "surfaces"), (1, None, "at least one photo, folder or manifest")),
    **dict.fromkeys(("train", "download"), (0, 0, "")),
    "index": (1, None, "at least one photo, result file, folder or manifest"),
    "search": (1, 1, "one photo or result file"),
    "evaluate": (1, 1, "one manifest, or the word rendered"),
    "summarize": (1, 1, "the folder of one sweep"),
    "vocabulary": (1, 1, "the name or the file of one vocabulary"),
    "import": (2, 2, "bop or labelme, and then a folder"),
}


class Call(NamedTuple):
    inputs: list[str]
    overrides: list[str]
    sweep: bool


def split_arguments(command: str, arguments: list[str]) -> Call:
    """An argument is an override if it starts with a known key, and otherwise an input, as is all after `--`."""
    end = [*arguments, "--"].index("--")
    options = {argument for argument in arguments[:end] if argument.startswith("-")}
    if unknown := options - {"-m", "--multirun"}:
        raise VolpartsError(f"{min(unknown)} is not an option; settings are written key=value (see --help)")
    keys = [*_dotted(compose_config(command, [])), *["experiment"] * (command == "train")]

    call = Call([], [], bool(options))
    for argument in arguments[:end]:
        match = re.fullmatch(r"\+*([\w./]+)=(.*)", argument, re.DOTALL)
        key = match[1] if match else ""
        if match and (key in keys or key.startswith(("hydra.", "hydra/"))):
            call.overrides.append(f"{key}={_for_hydra(key, match[2], call.sweep)}")
        elif match and command == "train" and key.startswith(("trainer.", "cue_network.weights.")):
            call.overrides.append(f"++{key}={match[2]}")  # any of the Trainer's arguments, and any volume
        elif (
            match and not os.path.exists(argument) and (command == "train" or not re.search(r"\.[A-Za-z]+$", argument))
        ):
            guesses = [own for own in keys if own.endswith(f".{key}")] or difflib.get_close_matches(key, keys)
            raise VolpartsError(
                f"{key} is not a setting" + (f"; did you mean {guesses[0]}?" if guesses else " (see --help)")
            )
        elif argument not in options:
            call.inputs.append(argument)
    call.inputs.extend(arguments[end + 1 :])
    least, most, wanted = INPUTS[command]
    if len(call.inputs) < least or (most is not None and len(call.inputs) > most):
        raise VolpartsError(
            f"give {wanted} (see --help)" if wanted else f"{call.inputs[0]} is not a setting (see --help)"
        )
    return call


def _dotted(config: dict[str, Any]) -> list[str]:
    """The keys that hold values."""
    return [
        name
        for key, value in config.items()
        for name in ([f"{key}.{inner}" for inner in _dotted(value)] if isinstance(value, dict) else [key])
    ]


def _for_hydra(key: str, value: str, sweep: bool) -> str:
    if key in LIST_KEYS and value != "null":
        return f"[{value.replace('[', '').replace(']', '')}]"
    if key not in PATH_KEYS or (value == "null" and key not in ("output", "index", *PATH_LIST_KEYS)):
        return value
    if not value:
        raise VolpartsError(f"{key} needs a value")
    whole = os.path.exists(os.path.expanduser(value))
    choices = (
        re.findall(r"\[[^]]*]|[^,]+", value) if sweep and not whole and key not in ("output", "cache") else [value]
    )
    if key not in PATH_LIST_KEYS:
        return ",".join(map(quoted, choices))
    lists = ([own] if whole else filter(None, own.strip("[]").split(",")) for own in choices)
    return ",".join(f"[{','.join(map(quoted, paths))}]" for paths in lists)


def quoted(path: str) -> str:
    return QuotedString(re.sub(r"(\\*)\$\{", r"\1\1\\${", path), Quote.single).with_quotes()


def compose_config(command: str, overrides: list[str]) -> dict[str, Any]:
    try:
        with hydra.initialize_config_dir(str(CONFIGS), version_base="1.3"):
            return plain(hydra.compose(command, overrides))
    except (HydraException, OmegaConfBaseException) as error:
        raise VolpartsError(f"{str(error).splitlines()[0]} {getattr(error, 'override', '')}".strip()) from error


def plain(config: DictConfig) -> Any:
    return OmegaConf.to_container(config, resolve=True)
