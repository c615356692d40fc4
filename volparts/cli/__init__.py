"""The command line. The only package that imports Hydra; torch waits until a call is known to be good."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module

from volparts.cli.arguments import Job, compose_config, run_sweep, split_arguments
from volparts.cli.help import HELP
from volparts.errors import VolpartsError

WRONG_CALL, INTERRUPTED = 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    command, *arguments = list(sys.argv[1:] if argv is None else argv) or [""]
    if command not in ("infer", "train", "download"):
        asked = command in ("-h", "--help")
        print(HELP["volparts"], file=sys.stdout if asked else sys.stderr)
        return 0 if asked else WRONG_CALL
    try:
        if command == "download":
            return _download(arguments)
        call = split_arguments(command, arguments)
        if call.help:
            print(HELP[command])
            return 0
        job: Job = partial(_run, command, call.inputs)
        return run_sweep(command, call.overrides, job) if call.sweep else job(compose_config(command, call.overrides))
    except (VolpartsError, OSError) as error:
        print(f"volparts {command}: {error}", file=sys.stderr)
        return WRONG_CALL if isinstance(error, VolpartsError) else 1
    except KeyboardInterrupt:
        return INTERRUPTED


def _run(command: str, inputs: list[str], config: dict) -> int:
    if command == "infer":
        return import_module("volparts.cli.infer").infer(inputs, config)
    print("The model is in", import_module("volparts.training.tasks").train(config))
    return 0


def _download(arguments: list[str]) -> int:
    if arguments:
        print(HELP["download"])
        return 0 if arguments[0] in ("-h", "--help") else WRONG_CALL
    print("The backbone is in", import_module("volparts.cues.backbone").locate_backbone())
    return 0
