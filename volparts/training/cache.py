"""Prepared data on disk, filed under a digest of everything that it depends on."""

import hashlib
import json
import pickle
import random
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import safetensors.torch
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

import volparts
from volparts.files import write_atomically
from volparts.progress import progress

Record = dict[str, Tensor]


def cache_folder(root: Path, name: str, code: tuple[str, ...], **settings: Any) -> Path:
    """`code` names the modules and packages whose source shapes the data, so that an edit is never served stale."""
    digest = hashlib.sha256(json.dumps(settings, default=str).encode())
    package = Path(volparts.__file__).parent
    for module in code:
        for path in sorted(package.glob(f"{module}/*.py")) or [package / f"{module}.py"]:
            digest.update(path.read_bytes())
    return root / f"{name}-{digest.hexdigest()[:16]}"


def read_record(path: Path) -> Record:
    return safetensors.torch.load(path.read_bytes())


def write_record(path: Path, record: Record) -> None:
    tensors = {name: value.detach().cpu().contiguous().clone() for name, value in record.items()}
    write_atomically(path, safetensors.torch.save(tensors))


class Records(Dataset[Record]):
    """Numbered records, each made once and then read from its file."""

    def __init__(self, folder: Path, count: int, make: Callable[[int], Record]) -> None:
        self.paths, self.make = [folder / f"{index:06}.safetensors" for index in range(count)], make

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Record:
        if not self.paths[index].exists():
            write_record(self.paths[index], self.make(index))
        return read_record(self.paths[index])

    def prepare(self, description: str, workers: int) -> list[Path]:
        """Makes those that are missing, and returns all their files."""
        missing = [index for index, path in enumerate(self.paths) if not path.exists()]
        random.SystemRandom().shuffle(missing)  # so that jobs which share the cache share the work too
        workers = min(workers, len(missing) // 16)
        loader = DataLoader(
            _Parcel(self) if workers > 1 else self,
            sampler=missing,
            collate_fn=len,
            generator=torch.Generator(),  # leaves the global one as it would be with a full cache
            **worker_options(workers) if workers > 1 else {},
        )
        for _ in progress(loader, description):
            pass
        return self.paths


def worker_options(count: int) -> dict[str, Any]:
    """For a DataLoader. Forked workers could use neither a GPU nor OpenCV's threads."""
    return {"num_workers": count, "multiprocessing_context": "spawn", "worker_init_fn": _keep_to_one_core}


def _keep_to_one_core(_: int) -> None:
    cv2.setNumThreads(1)
    threadpool_limits(1)


class _Parcel(Dataset[Record]):
    """Carries records to a worker as plain bytes. Torch would otherwise open a file for each tensor that they hold."""

    def __init__(self, records: Records) -> None:
        self.packed = pickle.dumps(records)

    @cached_property
    def records(self) -> Records:
        return pickle.loads(self.packed)

    def __getitem__(self, index: int) -> Record:
        return self.records[index]
