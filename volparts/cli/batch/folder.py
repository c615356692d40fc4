"""An output folder: where each photo's files go, and whether they are up to date. Several runs may share one."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from volparts.common.errors import VolpartsError
from volparts.common.files import digest_of, path_digest, write_atomically
from volparts.common.outputs import LEDGER, check_free, is_free, remove_output, was_written, write_output
from volparts.data.inputs import Input, notes_of

MOST_COPIES = 8  # of one picture that are followed when they move


class Origin(NamedTuple):
    """What a photo's files are made from."""

    content: str | None  # a digest of the photo's bytes
    made_from: str  # and of those together with its path, the checkpoint and the settings


class _Sighting(NamedTuple):
    """Of a picture that has files in the folder. It gives away no path but the one that the user typed."""

    name: str
    made_from: str
    file: str
    path_digest: str
    folder_digest: str
    inode: str | None


class OutputFolder(NamedTuple):
    root: Path
    wanted: list[str]  # suffixes. The first is that of the file which records the photo and the `made_from` of all
    possible: list[str]  # under any settings

    def file(self, name: str | Path, suffix: str) -> Path:
        return self.root / f"{name}{suffix}"

    def finished(self, source: Input, origin: Origin) -> Path | None:
        """The name of a photo's files, if all are there and up to date.

        Stale ones stay until new ones replace them, unless they are of a picture that this photo no longer holds.
        """
        if not (name := self._name_held_by(source)):
            return None
        if not self._missing(name, origin):
            return name
        if origin.content and self._notes(name).get("made_from") not in {
            sighting.made_from for sighting in self._sightings(origin)
        }:
            self._remove_if_stale(name, origin)
        return None

    def write(self, source: Input, origin: Origin, contents: dict[str, bytes], shared: dict[str, bytes]) -> Path:
        """Returns their name. `contents` are by suffix, and `shared` files by their paths from the others' folder."""
        sightings = self._forget_moved(source, origin)
        held = self._name_held_by(source)
        for name in [held] if held else source.names[source.namesake :]:
            with self._lock(name):
                if self._notes(name).get("path_digest") == path_digest(source.record.path) or self._is_vacant(name):
                    missing = self._missing(name, origin)
                    self._remove_if_stale(name, origin)
                    for path, content in shared.items():
                        write_output(self.root / name.parent / path, content)
                    for suffix in reversed(missing):
                        write_output(self.file(name, suffix), contents[suffix])
                    sightings = [*sightings, self._sighting(name, source, origin)][-MOST_COPIES:]
                    write_atomically(self._sightings_file(origin), json.dumps(sightings).encode())
                    return name
        raise VolpartsError(
            f"other files are in the way of {self.file(name, '.*')}: move them, or choose another output"
        )

    def _missing(self, name: Path, origin: Origin) -> list[str]:
        """The suffixes that are still to be written. A file in the way of one is an error."""
        files = {suffix: self.file(name, suffix) for suffix in self.wanted}
        current = self._notes(name).get("made_from") == origin.made_from
        # An export that the user has edited counts as done, and so does all of a folder copied without its ledger.
        ledgered = was_written(files[self.wanted[0]])
        done = [
            suffix
            for suffix, file in files.items()
            if current and file.exists() and (was_written(file) or not ledgered)
        ]
        missing = [suffix for suffix in self.wanted if suffix not in done]
        for suffix in missing:
            check_free(files[suffix])
        return missing

    def _remove_if_stale(self, name: Path, origin: Origin) -> None:
        if self._notes(name).get("made_from") != origin.made_from:
            self._remove(name)

    def _forget_moved(self, source: Input, origin: Origin) -> list[_Sighting]:
        """Removes the files that this picture had under an earlier path. Returns the sightings of its other copies.

        A photo that has merely gone keeps its files: it may be on another disk, and they could not be made again.
        """
        now, copies = self._sighting(source.name, source, origin), []
        for then in self._sightings(origin):
            if then.path_digest == now.path_digest:
                continue
            gone = path_digest(then.file) == then.path_digest and not os.path.exists(os.path.expanduser(then.file))
            with_the_folder = then.file == now.file and then.folder_digest != now.folder_digest
            if not (gone or with_the_folder or (now.inode and then.inode == now.inode)):
                copies.append(then)
                continue
            with self._lock(Path(then.name)):
                if self._notes(Path(then.name)).get("made_from") == then.made_from:
                    self._remove(Path(then.name))
        return copies

    def _sighting(self, name: Path, source: Input, origin: Origin) -> _Sighting:
        status = source.record.path.stat()
        inode = digest_of(status.st_dev, status.st_ino) if status.st_ino and status.st_nlink == 1 else None
        digests = path_digest(source.record.path), path_digest(self.root)
        return _Sighting(name.as_posix(), origin.made_from, source.file, *digests, inode)

    def _sightings(self, origin: Origin) -> list[_Sighting]:
        path = self._sightings_file(origin)
        return [_Sighting(*row) for row in json.loads(path.read_bytes())] if path.exists() else []

    def _sightings_file(self, origin: Origin) -> Path:
        return self.root / LEDGER / f"photo-{digest_of(origin.content, self.wanted[0])}"

    def _name_held_by(self, source: Input) -> Path | None:
        digest = path_digest(source.record.path)
        return next((name for name in source.names if self._notes(name).get("path_digest") == digest), None)

    def _is_vacant(self, name: Path) -> bool:
        return not self._notes(name) and all(is_free(self.file(name, suffix)) for suffix in self.wanted)

    def _notes(self, name: Path) -> dict[str, str | None]:
        return notes_of(self.file(name, self.wanted[0]))

    def _remove(self, name: Path) -> None:
        for suffix in reversed(self.possible):
            remove_output(self.file(name, suffix))

    def _lock(self, name: Path) -> FileLock:
        """One of sixteen, so that runs seldom wait for each other."""
        return FileLock(self.root / LEDGER / f"lock-{digest_of(str(name).casefold())[0]}")
