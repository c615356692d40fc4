"""An output folder: where each photo's files go, and whether they are up to date. Several runs may share one."""

import os
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from volparts.common.errors import VolpartsError
from volparts.common.files import digest_of, path_digest
from volparts.common.outputs import (
    HIDDEN_FOLDER,
    check_free,
    finish_writing,
    is_free,
    note_on,
    was_written,
    write_together,
)
from volparts.config.commands import EXPORTS, InferConfig, SurfacesConfig
from volparts.data.inputs import OVERLAY, RESULT, STAGES, SURFACES, SURFACES_OVERLAY, Input, notes_of


class Origin(NamedTuple):
    """What a photo's files are made from. As text, it is their `made_from`."""

    picture: str  # a digest of the photo's bytes
    recipe: str  # a digest of its path, the checkpoint and the settings

    def __str__(self) -> str:
        return f"{self.picture}-{self.recipe}"

    @classmethod
    def parse(cls, made_from: str | None) -> "Origin":
        """Read a `made_from`. Its `picture` is empty if it does not tell."""
        picture, _, recipe = str(made_from).rpartition("-")
        return cls(picture, recipe)


class Stored(NamedTuple):
    """A photo's files in the folder."""

    name: Path  # before their suffixes
    out_of_date: list[Path]  # those that an earlier run made from another origin, and that this one did not ask for


class OutputFolder(NamedTuple):
    root: Path
    wanted: list[str]  # suffixes. The first is that of the main file, which records the photo and its origin
    possible: list[str]  # under any settings

    @classmethod
    def for_parts(cls, config: InferConfig) -> "OutputFolder":
        wanted = [RESULT]
        if config.overlay:
            wanted.append(OVERLAY)
        if config.stages:
            wanted.append(STAGES)
        wanted += [f".{kind}" for kind in config.export or []]
        possible = [RESULT, OVERLAY, STAGES, *(f".{kind}" for kind in EXPORTS)]
        return cls(Path(config.output).expanduser(), wanted, possible)

    @classmethod
    def for_surfaces(cls, config: SurfacesConfig) -> "OutputFolder":
        possible = [SURFACES, SURFACES_OVERLAY]
        return cls(Path(config.output).expanduser(), possible if config.overlay else [SURFACES], possible)

    def file(self, name: str | Path, suffix: str) -> Path:
        return self.root / f"{name}{suffix}"

    def finished(self, source: Input, origin: Origin) -> Stored | None:
        """Return a photo's files, if all that are wanted are there and up to date."""
        for place in source.names:
            finish_writing(self._main(place))
        name = self._name_held_by(source)
        if name is None or self._missing(name, origin):
            return None
        return self._stored(name, origin)

    def write(self, source: Input, origin: Origin, contents: dict[str, bytes], shared: dict[str, bytes]) -> Stored:
        """Write what a photo lacks. `contents` are by suffix, and `shared` files by their paths from the others."""
        held = self._name_held_by(source)
        for name in [held] if held else source.names[source.namesake :]:
            with self._lock(name):
                if self._is_held_by(name, source) or self._is_vacant(name, source, origin):
                    own = {self.file(name, suffix).name: contents[suffix] for suffix in self._missing(name, origin)}
                    write_together(self._main(name), shared | own, f"{origin} {self._route_to(source)}")
                    return self._stored(name, origin)
        raise VolpartsError(
            f"other files are in the way of {self.file(name, '.*')}: move them, or choose another output"
        )

    def files_of(self, source: Input) -> list[Path]:
        """List the files that earlier runs wrote for a photo."""
        name = self._name_held_by(source)
        return [self.file(name, suffix) for suffix in self._written(name)] if name else []

    def _stored(self, name: Path, origin: Origin) -> Stored:
        unwanted = [suffix for suffix in self._written(name) if suffix not in self.wanted]
        stale = [suffix for suffix in unwanted if not self._is_current(name, suffix, origin)]
        return Stored(name, [self.file(name, suffix) for suffix in stale])

    def _written(self, name: Path) -> list[str]:
        files = {suffix: self.file(name, suffix) for suffix in self.possible}
        return [suffix for suffix, file in files.items() if file.exists() and was_written(file)]

    def _missing(self, name: Path, origin: Origin) -> list[str]:
        """List the suffixes that are still to be written. A file in the way of one is an error."""
        missing = [suffix for suffix in self.wanted if not self._is_current(name, suffix, origin)]
        for suffix in missing:
            check_free(self.file(name, suffix))
        return missing

    def _is_current(self, name: Path, suffix: str, origin: Origin) -> bool:
        """Tell whether a file was made from this origin. It may have been edited since."""
        file = self.file(name, suffix)
        main = self._main(name)
        if file == main:
            return notes_of(main).get("made_from") == str(origin)
        if (note := note_on(file)) is not None:
            return note.startswith(str(origin))
        # Where the hidden log is damaged, or was not copied with the folder, the main file speaks for the rest.
        is_users = was_written(main) and not was_written(file)
        return file.exists() and not is_users and self._is_current(name, self.wanted[0], origin)

    def _name_held_by(self, source: Input) -> Path | None:
        return next((name for name in source.names if self._is_held_by(name, source)), None)

    def _is_held_by(self, name: Path, source: Input) -> bool:
        return notes_of(self._main(name)).get("path_digest") == path_digest(source.record.path)

    def _is_vacant(self, name: Path, source: Input, origin: Origin) -> bool:
        if self._main(name).exists() and not self._has_moved(name, source, origin):
            return False
        return all(is_free(self.file(name, suffix)) for suffix in self.wanted)

    def _has_moved(self, name: Path, source: Input, origin: Origin) -> bool:
        """Tell whether the files of this name are this very photo's, from before its folder or the project moved."""
        notes = notes_of(self._main(name))
        if Origin.parse(notes.get("made_from")).picture != origin.picture:
            return False
        if (note_on(self._main(name)) or "").endswith(self._route_to(source)):
            return True
        earlier = os.path.expanduser(str(notes.get("file")))
        return path_digest(earlier) == notes.get("path_digest") and not os.path.exists(earlier)

    def _route_to(self, source: Input) -> str:
        """Return a digest of the way from this folder to a photo, which stays the same when both move together."""
        photo = source.record.path.resolve()
        root = self.root.resolve()
        return digest_of(os.path.relpath(photo, root) if photo.drive == root.drive else str(photo))

    def _main(self, name: Path) -> Path:
        return self.file(name, self.wanted[0])

    def _lock(self, name: Path) -> FileLock:
        """Return one of sixteen locks on names, so that runs seldom wait for each other."""
        return FileLock(self.root / HIDDEN_FOLDER / f"lock-{digest_of(str(name).casefold())[0]}")
