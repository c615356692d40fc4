"""The one rule of every command: replace only what volparts wrote and nobody has changed since, and delete nothing.

Beside its outputs, a folder has a hidden ledger. It holds an entry for each of them, with digests of what was written.
"""

import hashlib
import os
import shutil
import sys
from pathlib import Path

from filelock import FileLock

from volparts.common.errors import VolpartsError
from volparts.common.files import digest_of, file_digest, write_atomically

LEDGER = ".volparts"


def was_written(path: Path) -> bool:
    """By volparts, though it may have been changed since."""
    return _entry(path).exists()


def is_ours(path: Path) -> bool:
    plain = was_written(path) and path.is_file() and not path.is_symlink()
    return plain and file_digest(path).encode() in _entry(path).read_bytes()


def is_free(path: Path) -> bool:
    return not os.path.lexists(path) or is_ours(path)


def check_free(path: Path) -> None:
    if not is_free(path):
        why = "has been changed" if was_written(path) else "is your own file, or one from volparts 0.3.0 or before"
        raise VolpartsError(f"{path} {why}, so it is not replaced: move it, or choose another output")


def write_output(path: Path, content: bytes) -> None:
    """Write one file. A file that is in the way is an error, unless it already holds this content."""
    if _is_users_copy(path, content):
        return
    check_free(path)
    _record(path, content)
    write_atomically(path, content)


def write_together(main: Path, contents: dict[str, bytes]) -> None:
    """Write files that belong together, all or none. `contents` holds those of `main`'s folder by name.

    They are first written to a hidden folder, and one rename of that folder commits them. If the process is killed
    while it moves them into place, `finish_writing(main)` moves the rest.
    """
    finish_writing(main)
    files = {main.with_name(name): content for name, content in contents.items()}
    files = {path: content for path, content in files.items() if not _is_users_copy(path, content)}
    for path in files:
        check_free(path)
    committed = _committed_folder(main)
    draft = committed.with_suffix(".draft")
    with _lock(main):
        shutil.rmtree(draft, ignore_errors=True)  # a killed process may have left one
        draft.mkdir()
        try:
            for path, content in files.items():
                (draft / path.name).write_bytes(content)
                _record(path, content)
            draft.rename(committed)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(main)) from error
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        _move_into_place(main)


def finish_writing(main: Path) -> None:
    """Complete a `write_together` that was stopped after it had committed its files. Readers call this first."""
    committed = _committed_folder(main)
    if not os.path.isdir(committed):
        return
    with _lock(main):
        if not committed.is_dir():  # its writer was alive, and has finished
            return
        for file in committed.iterdir():
            check_free(main.with_name(file.name))
        _move_into_place(main)


def remove_output(path: Path) -> None:
    """A file that has been changed stays, and is the user's from then on."""
    if is_ours(path):
        path.unlink(missing_ok=True)
    _entry(path).unlink(missing_ok=True)


def write_by_product(path: Path, content: bytes) -> Path:
    """A report, table or figure is no reason to fail: if a file is in the way, it goes beside it. Returns where."""
    place = next(filter(is_free, _places(path)), path)
    write_output(place, content)
    for earlier in set(_places(path)) - {place}:
        remove_output(earlier)
    if place != path:
        print(f"{path} is yours, so the new one is {place.name}", file=sys.stderr)
    return place


def remove_by_product(path: Path) -> None:
    for place in _places(path):
        remove_output(place)


def _places(path: Path) -> list[Path]:
    return [path, *(path.with_suffix(f".{number}{path.suffix}") for number in range(2, 20))]


def _entry(path: Path) -> Path:
    return path.parent / LEDGER / digest_of(path.name)


def _record(path: Path, content: bytes) -> None:
    """Add to a file's entry before the file is written, so that a stop leaves the old content or the new one ours."""
    _entry(path).parent.mkdir(parents=True, exist_ok=True)
    with _entry(path).open("a") as entry:
        entry.write(hashlib.sha256(content).hexdigest() + "\n")


def _is_users_copy(path: Path, content: bytes) -> bool:
    return path.is_file() and not is_ours(path) and path.read_bytes() == content


def _committed_folder(main: Path) -> Path:
    return _entry(main).with_suffix(".committed")


def _move_into_place(main: Path) -> None:
    """Move `main` last, because readers take it as the sign that the rest is there."""
    committed = _committed_folder(main)
    for file in sorted(committed.iterdir(), key=lambda file: file.name == main.name):
        file.replace(main.with_name(file.name))
    committed.rmdir()


def _lock(main: Path) -> FileLock:
    """Return one of a folder's sixteen locks, so that writers seldom wait for each other."""
    entry = _entry(main)
    entry.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(entry.with_name(f"writing-{entry.name[0]}"))
