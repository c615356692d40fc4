"""Between a command line as people type it and Hydra, whose grammar rejects many ordinary paths."""

import argparse
import difflib
import glob
import os
import re
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from volparts.common.errors import VolpartsError
from volparts.common.paths import CONFIGS
from volparts.config import commands
from volparts.config.training import TrainConfig

PATH_LIST_KEYS = ("data", "test")
PATH_KEYS = (
    "output",
    "cache",
    "checkpoint",
    "backbone",
    "mask",
    "depth",
    "start",
    "index",
    "objects",
    "models",
    "vocabulary",
    "cue_network.vocabulary",
    "volume",  # these two are names, which may hold what a path may
    "name",
    *PATH_LIST_KEYS,
)
LIST_KEYS = (
    "K",
    "distortion",
    "box",
    "point",
    "up",
    "ground",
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

STRUCTURED_CONFIGS = {
    "infer": commands.InferConfig,
    "surfaces": commands.SurfacesConfig,
    "index": commands.PhotoConfig,
    "search": commands.SearchConfig,
    "train": TrainConfig,
    "evaluate": commands.EvaluateConfig,
    "summarize": commands.SummarizeConfig,
    "vocabulary": commands.VocabularyConfig,
    "import": commands.ImportConfig,
    "download": commands.DownloadConfig,
}
for _command, _config in STRUCTURED_CONFIGS.items():
    ConfigStore.instance().store(f"{_command}_types", _config)


class Call(NamedTuple):
    inputs: list[str]
    overrides: list[str]
    sweep: bool
    show: str | None  # with --cfg, which config to print instead of running


def split_arguments(command: str, arguments: list[str]) -> Call:
    """Sort the arguments into inputs and overrides.

    An argument is an override if it starts with a known key, and otherwise an input, as is all after `--`.
    """
    end = [*arguments, "--"].index("--")
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-c", "--cfg", choices=("job", "hydra", "all"))
    parser.add_argument("--resolve", action="store_true")  # a job's config is always shown resolved
    try:
        options, words = parser.parse_known_args(arguments[:end])
    except argparse.ArgumentError as error:
        raise VolpartsError(str(error)) from error
    if unknown := [word for word in words if word.startswith("-")]:
        raise VolpartsError(f"{unknown[0]} is not an option; settings are written key=value (see --help)")
    keys = _dotted(asdict(compose_config(command, [])))
    if command == "train":
        keys.append("experiment")

    call = Call([], [], options.multirun, options.cfg)
    for argument in words:
        match = re.fullmatch(r"\+*([\w./]+)=(.*)", argument, re.DOTALL)
        key = "output" if match and match[1] in ("hydra.run.dir", "hydra.sweep.dir") else match[1] if match else ""
        if match and (key in keys or key.startswith(("hydra.", "hydra/"))):
            call.overrides.append(f"{key}={_for_hydra(key, match[2], call.sweep, keys)}")
        elif match and command == "train" and key.startswith(("trainer.", "cue_network.weights.")):
            call.overrides.append(f"++{key}={match[2]}")  # any of the Trainer's arguments, and any volume
        elif (
            match and not os.path.exists(argument) and (command == "train" or not re.search(r"\.[A-Za-z]+$", argument))
        ):
            guesses = [known for known in keys if known.endswith(f".{key}")] or difflib.get_close_matches(key, keys)
            raise VolpartsError(
                f"{key} is not a setting" + (f"; did you mean {guesses[0]}?" if guesses else " (see --help)")
            )
        else:
            call.inputs.append(argument)
    call.inputs.extend(arguments[end + 1 :])
    least, most, wanted = INPUTS[command]
    if (len(call.inputs) < least and not call.show) or (most is not None and len(call.inputs) > most):
        raise VolpartsError(
            f"give {wanted} (see --help)" if wanted else f"{call.inputs[0]} is not a setting (see --help)"
        )
    return call


def _dotted(config: dict[str, Any]) -> list[str]:
    """List the keys that hold values."""
    return [
        name
        for key, value in config.items()
        for name in ([f"{key}.{inner}" for inner in _dotted(value)] if isinstance(value, dict) else [key])
    ]


def _for_hydra(key: str, value: str, sweep: bool, keys: list[str]) -> str:
    if key in LIST_KEYS and value != "null":
        choices = _choices(key, value) if sweep and value.startswith(("choice(", "[")) else [value]
        return ",".join(f"[{choice.replace('[', '').replace(']', '')}]" for choice in choices)
    if value.startswith("glob(") and key != "vocabulary" and (key in ("volume", "name") or key not in PATH_KEYS):
        if not (CONFIGS / key).is_dir():
            raise VolpartsError(f"glob() matches shipped configs or files, and {key} is neither: list its values")
        return ",".join(_choices(key, value))
    if key not in PATH_KEYS or (value == "null" and key not in ("output", "index", *PATH_LIST_KEYS)):
        return value
    if not value:
        raise VolpartsError(f"{key} needs a value")
    value = value.replace("${hydra:runtime.cwd}", ".")
    whole = os.path.exists(os.path.expanduser(value))
    if not whole and (match := re.fullmatch(r"""(['"])([^'"]+)\1""", value)):  # quoted for Hydra, as well as the shell
        return _for_hydra(key, match[2], False, keys)
    if sweep and key in ("output", "cache") and value.startswith(("choice(", "glob(")):
        raise VolpartsError(f"{key} must be the same for all jobs")
    choices = _choices(key, value) if sweep and not whole and key not in ("output", "cache") else [value]
    quote = quoted if whole else partial(quoted, keys=[*keys, "now:", "oc.env:"])
    if key not in PATH_LIST_KEYS:
        return ",".join(map(quote, choices))
    lists = ([choice] if whole else filter(None, choice.strip("[]").split(",")) for choice in choices)
    return ",".join(f"[{','.join(map(quote, paths))}]" for paths in lists)


def _choices(key: str, value: str) -> list[str]:
    """List the values of a sweep over `a,b`, `choice(a,b)`, or a `glob(...)` of shipped names or else of files."""
    if value.startswith("glob("):
        try:
            patterns = OverridesParser.create().parse_override(f"key={value}").value()
        except HydraException as error:
            raise VolpartsError(f"{key}={value}: {str(error).splitlines()[0]}") from error
        assert isinstance(patterns, Glob)
        group = CONFIGS / ("vocabularies" if key.endswith("vocabulary") else key)
        names = patterns.filter(sorted(path.stem for path in group.glob("*.yaml")))
        names = names or patterns.filter(sorted({path for pattern in patterns.include for path in glob.glob(pattern)}))
        if not names:
            raise VolpartsError(f"{key}={value} matches nothing")
        return names
    # Hydra's parser would refuse a bare path with a bracket, an equals sign or a letter beyond ASCII.
    if not (match := re.fullmatch(r"choice\((.*)\)", value)):
        return re.findall(r"\[[^]]*]|[^,]+", value)
    return [
        "".join(groups).strip() for groups in re.findall(r"""\s*(?:'([^']*)'|"([^"]*)"|(\[[^]]*]|[^,]+))""", match[1])
    ]


def quoted(path: str, keys: Sequence[str] = ()) -> str:
    """Quote a path for Hydra.

    `${...}` is an interpolation if it starts with one of these keys or resolvers, and otherwise part of the name.
    """
    known = "|".join(["(?!)", *(re.escape(key if key.endswith(":") else key + "}") for key in keys)])
    return QuotedString(re.sub(rf"(\\*)\$\{{(?!{known})", r"\1\1\\${", path), Quote.single).with_quotes()


def show_config(command: str, overrides: list[str], which: str) -> str:
    """Return what Hydra's --cfg prints."""
    job = OmegaConf.to_yaml(asdict(compose_config(command, overrides)))
    with hydra.initialize_config_dir(str(CONFIGS), version_base="1.3"):
        launcher = OmegaConf.to_yaml(OmegaConf.masked_copy(hydra.compose(command, overrides, True), "hydra"))
    return {"job": job, "hydra": launcher, "all": launcher + job}[which]


def compose_config(command: str, overrides: list[str]) -> Any:
    """Return an instance of the command's structured config."""
    try:
        with hydra.initialize_config_dir(str(CONFIGS), version_base="1.3"):
            return OmegaConf.to_object(hydra.compose(command, overrides))
    except (HydraException, OmegaConfBaseException) as error:
        lines = (str(each).splitlines()[0] for each in (error, error.__cause__) if each)
        message = ": ".join(lines).removeprefix("Error merging override ")
        raise VolpartsError(f"{message} {getattr(error, 'override', '')}".strip()) from error
