"""The one rule of every command: replace only what volparts wrote and nobody has changed since, and delete nothing.

Beside its outputs, a folder has a hidden log with an entry for each of them. An entry gains a line whenever its
file is written: a digest of the content, and the writer's note.
"""

import hashlib
import os
import re
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from volparts.common.errors import VolpartsError
from volparts.common.files import digest_of, file_digest, write_atomically

HIDDEN_FOLDER = ".volparts"
_LINE = re.compile(r"^([0-9a-f]{64}) ?(.*)$", re.MULTILINE)  # of an entry; anything else in one is damage


def was_written(path: Path) -> bool:
    """Tell whether volparts wrote a file, though it may have been changed since."""
    return _entry(path).exists()


def is_ours(path: Path) -> bool:
    plain = was_written(path) and path.is_file() and not path.is_symlink()
    return plain and file_digest(path) in _notes_by_digest(path)


def is_free(path: Path) -> bool:
    return not os.path.lexists(path) or is_ours(path)


def check_free(path: Path) -> None:
    if not is_free(path):
        why = "has been changed" if was_written(path) else "is your own file, or one from volparts 0.3.0 or before"
        raise VolpartsError(f"{path} {why}, so it is not replaced: move it, or choose another output")


def note_on(path: Path) -> str | None:
    """Return the note with which a file was written, or None if none was logged. An edited file has the latest."""
    notes = _notes_by_digest(path)
    if not notes or not path.is_file():
        return None
    return notes.get(file_digest(path), list(notes.values())[-1])


def write_output(path: Path, content: bytes) -> None:
    """Write one file. A file that is in the way is an error, unless it already holds this content."""
    if _is_users_copy(path, content):
        return
    check_free(path)
    _record(path, content, "")
    write_atomically(path, content)


def write_together(main: Path, contents: dict[str, bytes], note: str = "") -> None:
    """Write files that belong together, all or none. `contents` holds them by their paths from `main`'s folder.

    They are first written to a hidden folder, and one rename of that folder commits them. If the process is killed
    while it moves them into place, `finish_writing(main)` moves the rest.
    """
    finish_writing(main)
    folder = main.parent
    contents = {name: content for name, content in contents.items() if not _is_users_copy(folder / name, content)}
    for name in contents:
        check_free(folder / name)
    committed = _committed_folder(main)
    draft = committed.with_suffix(".draft")
    with _lock(main):
        shutil.rmtree(draft, ignore_errors=True)  # a killed process may have left one
        draft.mkdir()
        try:
            for name, content in contents.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_bytes(content)
                _record(folder / name, content, note)
            draft.rename(committed)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(main)) from error
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        _move_into_place(main)


def finish_writing(main: Path) -> None:
    """Complete a `write_together` that was stopped after it had committed its files. Readers call this first."""
    if not os.path.isdir(_committed_folder(main)):
        return
    with _lock(main):
        if not _committed_folder(main).is_dir():  # its writer was alive, and has finished
            return
        for name in _committed_names(main):
            check_free(main.parent / name)
        _move_into_place(main)


def write_by_product(path: Path, content: bytes) -> Path:
    """Write a report, table or figure at its `by_product_place`, and return that."""
    place = by_product_place(path)
    write_output(place, content)
    return place


def by_product_place(path: Path) -> Path:
    """Return where a report, table or figure goes. A file in its way is no reason to fail, so it goes beside that."""
    place = next(filter(is_free, _places(path)), path)
    if place != path:
        print(f"{path} is yours, so the new one is {place.name}", file=sys.stderr)
    say_left_over(earlier for earlier in by_products(path) if earlier != place)
    return place


def by_products(path: Path) -> list[Path]:
    """List the unchanged files that earlier runs wrote at or beside this path."""
    return [place for place in _places(path) if is_ours(place)]


def say_left_over(paths: Iterable[Path]) -> None:
    """Name outputs that this run has neither replaced nor checked."""
    for path in paths:
        print(printable(f"{path} is from an earlier run, and may be out of date"), file=sys.stderr)


def printable(text: str) -> str:
    """Escape what a file's name may hold: bytes that are no text, and codes that would drive the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def _places(path: Path) -> list[Path]:
    return [path, *(path.with_suffix(f".{number}{path.suffix}") for number in range(2, 20))]


def _entry(path: Path) -> Path:
    return path.parent / HIDDEN_FOLDER / digest_of(path.name)


def _notes_by_digest(path: Path) -> dict[str, str]:
    """Read a file's entry, with the latest content last."""
    notes: dict[str, str] = {}
    if was_written(path):
        for digest, note in _LINE.findall(_entry(path).read_text("ascii", "replace")):
            notes.pop(digest, None)
            notes[digest] = note
    return notes


def _record(path: Path, content: bytes, note: str) -> None:
    """Add to a file's entry before the file is written, so that a stop leaves the old content or the new one ours."""
    _entry(path).parent.mkdir(parents=True, exist_ok=True)
    with _entry(path).open("a") as entry:
        # The line break comes first, because a full disk may have cut the last line short.
        entry.write(f"\n{hashlib.sha256(content).hexdigest()} {note}")


def _is_users_copy(path: Path, content: bytes) -> bool:
    return path.is_file() and not is_ours(path) and path.read_bytes() == content


def _committed_folder(main: Path) -> Path:
    return _entry(main).with_suffix(".committed")


def _committed_names(main: Path) -> list[Path]:
    """List `main` last, because readers take it as the sign that the rest is there."""
    committed = _committed_folder(main)
    names = [file.relative_to(committed) for file in committed.rglob("*") if file.is_file()]
    return sorted(names, key=lambda name: name == Path(main.name))


def _move_into_place(main: Path) -> None:
    committed = _committed_folder(main)
    for name in _committed_names(main):
        (main.parent / name).parent.mkdir(parents=True, exist_ok=True)
        (committed / name).replace(main.parent / name)
    shutil.rmtree(committed)


def _lock(main: Path) -> FileLock:
    """Return one of a folder's sixteen locks, so that writers seldom wait for each other."""
    entry = _entry(main)
    entry.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(entry.with_name(f"writing-{entry.name[0]}"))
