"""What the commands that read photos share: sharing them out and listing the failures."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from volparts.cli.batch.failures import Failure
from volparts.cli.batch.pool import work_through
from volparts.cli.batch.worker import Job
from volparts.common.errors import VolpartsError
from volparts.common.files import remove_partials
from volparts.common.outputs import LEDGER, remove_by_product, write_by_product
from volparts.common.ranks import launched_rank
from volparts.config.commands import PhotoConfig
from volparts.data.inputs import Input
from volparts.io.formats import csv_bytes


def output_folder(config: PhotoConfig) -> Path:
    output = Path(config.output).expanduser()
    if blocker := next((path for path in (output, *output.parents) if path.is_file()), None):
        raise VolpartsError(f"output must be a folder, and {blocker} is a file")
    for folder in (output, output / LEDGER):
        remove_partials(folder)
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

    def __init__(self, job: Job, sources: Sequence[Input], doing: str, items: Sequence[Any] = ()) -> None:
        """The job is given the `sources`, or else one of the `items` for each."""
        self.results, self.sources = work_through(job, items or sources, doing), sources
        self.config, self.causes = job.config, dict[int, str]()

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        for index, result in self.results:
            if isinstance(result, Failure):
                self.causes[index] = result.cause.removeprefix(f"{self.sources[index].record.path}: ")
                say(f"{self.sources[index].file}: {self.causes[index]}", sys.stderr)
            else:
                yield index, result

    @property
    def failures(self) -> list[tuple[str, str]]:
        """Each failed photo and its cause, without the folders of absolute paths, since these lists are passed on."""
        rows = []
        for index, cause in sorted(self.causes.items()):
            record = self.sources[index].record
            paths = [
                record.path,
                record.depth,
                *(getattr(self.config, key, None) for key in ("depth", "mask", "output")),
            ]
            for folder in sorted((Path(path).expanduser().parent for path in paths if path), reverse=True):
                cause = cause.replace(f"{folder}{os.sep}", "") if folder.is_absolute() else cause
            rows.append((self.sources[index].label, cause))
        return rows

    def finish(self, list_of_failures: Path, place: str | Path) -> int:
        """Returns the exit status."""
        say(f"{len(self.sources) - len(self.causes)} of {len(self.sources)} done; see {place}")
        if self.causes:
            table = write_by_product(list_of_failures, csv_bytes([("file", "cause"), *self.failures]))
            say(f"The failures are listed in {table}")
        else:
            remove_by_product(list_of_failures)
        return int(bool(self.causes))


def say_if_diverted(source: Input, name: Path, output: Path) -> None:
    if name != source.name and not source.namesake:
        say(f"{source.file}: other files have its name, so its own are in {output / name.parent}")


def say(text: str, stream: Any = None) -> None:
    """A file's name may hold bytes that are no text, or codes that would drive the terminal."""
    tqdm.write("".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text), stream or sys.stdout)
