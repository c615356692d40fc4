"""What the commands that read photos share: sharing them out and listing the failures."""

import csv
import io
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from pathlib import Path
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from volparts.cli.batch.failures import Failure
from volparts.cli.batch.folder import OutputFolder, Stored
from volparts.cli.batch.pool import work_through
from volparts.cli.batch.worker import Job
from volparts.common.errors import VolpartsError
from volparts.common.files import path_digest, remove_partials, without_folders
from volparts.common.outputs import (
    HIDDEN_FOLDER,
    by_product_place,
    by_products,
    note_on,
    printable,
    say_left_over,
    write_together,
)
from volparts.common.ranks import launched_rank
from volparts.config.commands import PhotoConfig
from volparts.data.inputs import Input
from volparts.io.formats import csv_bytes


def output_folder(config: PhotoConfig) -> Path:
    output = Path(config.output).expanduser()
    if blocker := next((path for path in (output, *output.parents) if path.is_file()), None):
        raise VolpartsError(f"output must be a folder, and {blocker} is a file")
    for folder in (output, output / HIDDEN_FOLDER):
        remove_partials(folder)
    return output


def own_share(inputs: list[Input], shard: Any) -> tuple[list[Input], str]:
    """Return this process's photos, and a tag for the names of the files that cover them all."""
    number, total = launched_rank()[:2]
    if shard is not None:
        if not (match := re.fullmatch(r"(\d+)/(\d+)", str(shard))) or int(match[1]) >= int(match[2]):
            raise VolpartsError(f"shard must be i/n with i from 0 to n - 1, not {shard}")
        number = int(match[1]) * total + number
        total = int(match[2]) * total
    if total > 1:
        print(f"Share {number}/{total}: {len(inputs[number::total])} of {len(inputs)} photos")
    return inputs[number::total], f".{number}of{total}" if total > 1 else ""


class _Listed(NamedTuple):
    """A photo in a list of failures."""

    file: str
    cause: str
    path_digest: str  # which the hidden log keeps, and not the table


class Batch:
    """Iterating does the work, and gives the index and the result of each item that succeeds."""

    def __init__(
        self,
        job: Job,
        sources: Sequence[Input],
        doing: str,
        items: Sequence[Any] = (),
        folder: OutputFolder | None = None,
    ) -> None:
        """The job is given the `sources`, or else one of the `items` for each. It may write their files to `folder`."""
        self.results = work_through(job, items or sources, doing)
        self.sources = sources
        self.config = job.config
        self.folder = folder
        self.causes: dict[int, str] = {}

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        for index, result in self.results:
            if isinstance(result, Failure):
                source = self.sources[index]
                self.causes[index] = result.cause.removeprefix(f"{source.record.path}: ")
                say(f"{source.file}: {self.causes[index]}", sys.stderr)
                if self.folder:
                    say_left_over(self.folder.files_of(source))
            else:
                yield index, result

    @property
    def failures(self) -> list[tuple[str, str]]:
        """List each failed photo and its cause without the folders of absolute paths, since people pass these on."""
        settings = [getattr(self.config, key, None) for key in ("depth", "mask", "output")]
        rows = []
        for index, cause in sorted(self.causes.items()):
            source = self.sources[index]
            rows.append((source.label, without_folders(cause, [source.record.path, source.record.depth, *settings])))
        return rows

    def finish(self, list_of_failures: Path, place: str | Path) -> int:
        """Bring the list of failures up to date for this run's photos, and return the exit status."""
        say(f"{len(self.sources) - len(self.causes)} of {len(self.sources)} done; see {place}")
        earlier = _listed_failures(list_of_failures)
        listed = self._not_tried(earlier)
        for index, (file, cause) in zip(sorted(self.causes), self.failures, strict=True):
            listed.append(_Listed(file, cause, path_digest(self.sources[index].record.path)))
        if self.causes or listed != earlier:
            table = by_product_place(list_of_failures)
            content = csv_bytes([("file", "cause"), *((entry.file, entry.cause) for entry in listed)])
            write_together(table, {table.name: content}, note=",".join(entry.path_digest for entry in listed))
            if self.causes:
                say(f"The failures are listed in {table}")
        return int(bool(self.causes))

    def _not_tried(self, earlier: list[_Listed]) -> list[_Listed]:
        """Pick the photos that are not this run's. A path may have been typed otherwise, or the project moved."""
        if not earlier:
            return []
        digests = {path_digest(source.record.path) for source in self.sources}
        files = {file for (file,) in _rows(csv_bytes([source.label] for source in self.sources))}  # as a table has them
        return [entry for entry in earlier if entry.path_digest not in digests and entry.file not in files]


def say_where(source: Input, stored: Stored, output: Path) -> None:
    """Tell the user of a photo's files that are not where they would look, or not what they would expect."""
    if stored.name != source.name and not source.namesake:
        say(f"{source.file}: other files have its name, so its own are in {output / stored.name.parent}")
    for file in stored.out_of_date:
        say(f"{file} is out of date: it was made from another photo, model or settings", sys.stderr)


def say(text: str, stream: Any = None) -> None:
    tqdm.write(printable(text), stream or sys.stdout)


def _listed_failures(path: Path) -> list[_Listed]:
    tables = by_products(path)
    if not tables:
        return []
    rows = _rows(tables[0].read_bytes())[1:]
    digests = chain((note_on(tables[0]) or "").split(","), repeat(""))
    return [_Listed(file, cause, next(digests)) for file, cause in rows]


def _rows(table: bytes) -> list[list[str]]:
    return list(csv.reader(io.StringIO(table.decode("utf-8-sig"), newline="")))
