"""What the commands that read photos share: checking their settings, sharing them out, and listing the failures."""

import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from volparts.batch.pool import Failure, work_through
from volparts.errors import VolpartsError
from volparts.io.formats import write_csv
from volparts.io.inputs import Input
from volparts.paths import checkpoint_folder
from volparts.ranks import launched_rank
from volparts.settings import ADJUSTABLE, check_choice, check_number, check_numbers, check_setting


def check_photo_settings(config: dict[str, Any]) -> None:
    checkpoint_folder(config["checkpoint"], config["cues"])
    for key in ADJUSTABLE:
        if config.get(key) is not None:
            check_setting(key, config[key])
    for key in ("overlay", "stages", "use_depth", "oracle"):
        check_choice(key, config.get(key, False), (True, False))
    check_number("workers", config["workers"] or 0, 0, 1024, whole=True)
    if config["K"] is not None and config["fov"] is not None:
        raise VolpartsError("give K or fov, not both")
    if config["K"] is not None and min(check_numbers("K", config["K"], "fx,fy,cx,cy")[:2]) <= 0:
        raise VolpartsError(f"K needs positive focal lengths, not {config['K']}")
    if config["fov"] is not None:
        check_number("fov", config["fov"], 0.01, 179)
    if (lens := config["distortion"]) is not None:
        names = ["k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6", "s1", "s2", "s3", "s4", "tx", "ty"]
        check_numbers("distortion", lens, ",".join(names[: len(lens) if len(lens) in (4, 8, 12, 14) else 5]))


def output_folder(config: dict[str, Any]) -> Path:
    output = Path(config["output"]).expanduser()
    if blocker := next((own for own in (output, *output.parents) if own.is_file()), None):
        raise VolpartsError(f"output must be a folder, and {blocker} is a file")
    return output


def own_share(inputs: list[Input], shard: Any) -> tuple[list[Input], str]:
    """This process's photos, and a tag for the names of the files that cover them all."""
    number, total = launched_rank()[:2]
    if shard is not None:
        if not (match := re.fullmatch(r"(\d+)/(\d+)", str(shard))) or int(match[1]) >= int(match[2]):
            raise VolpartsError(f"shard must be i/n with i from 0 to n - 1, not {shard}")
        number, total = int(match[1]) * total + number, int(match[2]) * total
    if total > 1:
        print(f"Share {number}/{total}: {len(inputs[number::total])} of {len(inputs)} photos")
    return inputs[number::total], f".{number}of{total}" if total > 1 else ""


class Batch:
    """Iterating does the work, and gives the index and the result of each item that succeeds."""

    def __init__(
        self, task: str, config: dict[str, Any], items: Sequence[Any], files: Sequence[str], doing: str
    ) -> None:
        self.results, self.files = work_through(f"volparts.batch.{task}", config, items, doing), files
        self.failures: dict[int, str] = {}

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        for index, result in self.results:
            if isinstance(result, Failure):
                self.failures[index] = result.cause.removeprefix(f"{self.files[index]}: ")
                say(f"{self.files[index]}: {self.failures[index]}", sys.stderr)
            else:
                yield index, result

    def finish(self, list_of_failures: Path, place: str | Path) -> int:
        """Returns the exit status."""
        list_of_failures.unlink(missing_ok=True)
        say(f"{len(self.files) - len(self.failures)} of {len(self.files)} done; see {place}")
        if self.failures:
            rows = [(self.files[index], cause) for index, cause in sorted(self.failures.items())]
            write_csv(list_of_failures, [("file", "cause"), *rows])
            say(f"The failures are listed in {list_of_failures}")
        return int(bool(self.failures))


def say(text: str, stream: Any = None) -> None:
    """A file's name may hold bytes that are no text, or codes that would drive the terminal."""
    tqdm.write("".join(own if own.isprintable() else repr(own)[1:-1] for own in text), stream or sys.stdout)
