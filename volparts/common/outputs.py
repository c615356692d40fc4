"""The one rule of every command: replace or delete only what volparts wrote and nobody has changed since.

Beside its outputs, a folder has a hidden ledger. It holds an entry for each of them, with digests of what was written.
"""

import hashlib
import os
import sys
from pathlib import Path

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
    """A file that is in the way is an error, unless it already holds this content."""
    if path.is_file() and not is_ours(path) and path.read_bytes() == content:
        return
    check_free(path)
    _entry(path).parent.mkdir(parents=True, exist_ok=True)
    with _entry(path).open("a") as entry:  # first, and beside the old digest, so that a stop leaves either one ours
        entry.write(hashlib.sha256(content).hexdigest() + "\n")
    write_atomically(path, content)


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
