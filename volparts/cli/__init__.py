"""The command line. The only package that imports Hydra; torch waits until a call is known to be good."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from volparts.cli.help import OVERVIEW, USAGE, help_of
from volparts.common.errors import VolpartsError

if TYPE_CHECKING:
    from volparts.config.commands import Config

WRONG_CALL = 2
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    command, *arguments = list(sys.argv[1:] if argv is None else argv) or [""]
    if command not in USAGE:
        asked = command in ("-h", "--help")
        print(OVERVIEW, file=sys.stdout if asked else sys.stderr)
        return 0 if asked else WRONG_CALL
    if {"-h", "--help"} & set(arguments[: [*arguments, "--"].index("--")]):
        print(help_of(command))
        return 0

    from volparts.cli.arguments import compose_config, show_config, split_arguments
    from volparts.cli.sweeps import run_sweep

    try:
        call = split_arguments(command, arguments)
        if call.show:
            print(show_config(command, call.overrides, call.show), end="")
            return 0
        job = partial(_run, command, call.inputs)
        return run_sweep(command, call.overrides, job) if call.sweep else job(compose_config(command, call.overrides))
    except (VolpartsError, OSError) as error:
        print(f"volparts {command}: {error}", file=sys.stderr)
        return WRONG_CALL if isinstance(error, VolpartsError) else 1
    except KeyboardInterrupt:
        return INTERRUPTED


def _run(command: str, inputs: list[str], config: "Config") -> int:
    config.check()
    module = {"import": "import_labels"}.get(command, command)
    return import_module(f"volparts.cli.commands.{module}").run(inputs, config)
