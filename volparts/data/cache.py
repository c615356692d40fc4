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

from volparts.common.files import write_atomically
from volparts.common.progress import progress

Sample = dict[str, Tensor]
# Raise a number when the code that makes that kind of data changes it. All kinds depend on `rendering`.
VERSIONS = {
    "rendering": 4,
    "views": 2,
    "shapes": 2,
    "cues": 2,
    "scenes": 2,
    "photos": 2,
    "graphs": 2,
    "cue-scenes": 1,
    "surfaces": 3,
}


def cache_folder(root: Path, kind: str, **settings: Any) -> Path:
    """Name the folder for one kind of data.

    `settings` must name whatever the data is made from, such as the folders of other cached data.
    """
    versions = [VERSIONS[name] for name in (kind, "rendering")]
    return root / f"{kind}-{hashlib.sha256(json.dumps([versions, settings], default=str).encode()).hexdigest()[:16]}"


def read_sample(path: Path) -> Sample:
    return safetensors.torch.load(path.read_bytes())


def write_sample(path: Path, sample: Sample) -> None:
    tensors = {name: value.detach().cpu().contiguous().clone() for name, value in sample.items()}
    write_atomically(path, safetensors.torch.save(tensors))


class Samples(Dataset[Sample]):
    """Numbered samples, each made once and then read from its file."""

    def __init__(self, folder: Path, count: int, make: Callable[[int], Sample]) -> None:
        self.paths = [folder / f"{index:06}.safetensors" for index in range(count)]
        self.make = make

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Sample:
        if not self.paths[index].exists():
            write_sample(self.paths[index], self.make(index))
        return read_sample(self.paths[index])

    def prepare(self, description: str, workers: int) -> list[Path]:
        """Make those that are missing, and return all their files."""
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
    """Return a DataLoader's options for so many workers.

    Forked workers could use neither a GPU nor OpenCV's threads.
    """
    return {"num_workers": count, "multiprocessing_context": "spawn", "worker_init_fn": _keep_to_one_core}


def _keep_to_one_core(_: int) -> None:
    cv2.setNumThreads(1)
    threadpool_limits(1)


class _Parcel(Dataset[Sample]):
    """Carries samples to a worker as plain bytes. Torch would otherwise open a file for each tensor that they hold."""

    def __init__(self, samples: Samples) -> None:
        self.packed = pickle.dumps(samples)

    @cached_property
    def samples(self) -> Samples:
        return pickle.loads(self.packed)

    def __getitem__(self, index: int) -> Sample:
        return self.samples[index]
