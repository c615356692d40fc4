"""The manifests that `data` names, divided for training and validation."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

from volparts.common.errors import VolpartsError
from volparts.common.files import file_digest
from volparts.data.manifests import Record, read_manifest

RENDERED = "rendered"
HELD_OUT = 8  # without splits, every so many records validate


def read_splits(
    data: Sequence[str], teaches: Callable[[Record], bool], needs: str
) -> tuple[list[Record], list[Record]]:
    training: list[Record] = []
    validation: list[Record] = []
    for manifest in (Path(name).expanduser() for name in data if name != RENDERED):
        if not (records := [record for record in read_manifest(manifest, labels=True) if teaches(record)]):
            raise VolpartsError(f"{manifest} has no record with {needs}")
        for index, record in enumerate(records, 1):
            held_out = record.split == "test" if record.split else index % HELD_OUT == 0
            (validation if held_out else training).append(record)
    if RENDERED not in data and not (training and validation):
        raise VolpartsError(f"data needs records for both splits, train and test, or {HELD_OUT} with no split")
    return training, validation


def records_digest(records: Sequence[Record]) -> str:
    """Return a digest of their labels and their files' contents, wherever those lie."""
    digest = hashlib.sha256()
    for record in records:
        try:
            fields = [file_digest(value) if isinstance(value, Path) else value for value in vars(record).values()]
        except OSError as error:
            raise VolpartsError(f"{error.filename}: {error.strerror}") from error
        digest.update(repr(fields).encode())
    return digest.hexdigest()
