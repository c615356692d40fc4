"""A process that owns one device and takes batches of photos all the way, from the files to the results."""

import gc
import math
import signal
from dataclasses import replace
from importlib import import_module
from typing import Any, NamedTuple

from volparts.cli.batch.failures import DeviceFault, Failure, Task, attempt, guarded
from volparts.common.memory import keep_few_kernels, keep_freed_memory, no_collection
from volparts.common.ranks import end_with_parent, launched_rank, usable_cores
from volparts.config.commands import PhotoConfig

SMALLEST_BATCH = 4
CPU_WORKERS = 2  # each holds its own torch and model; further cores become their threads
# About half of the host's work holds Python's lock, so several processes share a GPU. Each needs this much.
CORES_EACH = 2
GPU_BYTES_EACH = 8e9
HOST_BYTES_EACH = 4e9

Items = dict[int, Any]  # by their indices
Results = dict[int, Any]  # a result or a Failure for each of those indices


class Job(NamedTuple):
    """What each worker needs to build its task."""

    task: str  # a class, as module:name; the module may be relative to this package
    config: PhotoConfig
    arguments: tuple[Any, ...] = ()  # that the class takes after the config


class Capacity(NamedTuple):
    workers: int
    batch: int


@no_collection()
def capacity(config: PhotoConfig, items: int) -> Capacity:
    import psutil
    import torch

    from volparts.common.devices import choose_device, usual_batch

    device = choose_device(config.device)
    if device.type == "cuda":
        takes_all = config.device in ("auto", "cuda") and launched_rank().per_node == 1
        gpus = torch.cuda.device_count() if takes_all else 1
        sharing = min(
            usable_cores() / CORES_EACH / gpus,
            torch.cuda.get_device_properties(device).total_memory / GPU_BYTES_EACH,
            psutil.virtual_memory().available / HOST_BYTES_EACH / gpus / launched_rank().per_node,
            items / usual_batch(device) / gpus,
        )
        workers = gpus * max(int(sharing), 1)
    else:
        workers = min(CPU_WORKERS, usable_cores()) if device.type == "cpu" else 1
    workers = min(config.workers or workers, math.ceil(items / SMALLEST_BATCH))
    return Capacity(workers, config.batch or usual_batch(device))


@no_collection()
def build(job: Job, process: int) -> Task:
    import torch

    from volparts.common.devices import choose_device

    keep_freed_memory()
    keep_few_kernels()
    torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))  # torch overlooks a container's quota
    module, name = job.task.split(":")
    config = replace(job.config, device=str(choose_device(job.config.device, process)))
    return getattr(import_module(module, __package__), name)(config, *job.arguments)


class Worker:
    """A job's task on one device."""

    def __init__(self, job: Job, process: int) -> None:
        import torch

        from volparts.common.devices import choose_device

        self.device = choose_device(job.config.device, process)
        if self.device.type == "cuda":  # or whatever names no device would open a context on the first
            torch.cuda.set_device(self.device)
        self.task = build(job, process)

    def work(self, batch: Items) -> Results:
        """Do one batch. If the device no longer works afterwards, its failures were not the photos' own."""
        results = attempt(self.task, list(batch.values()))
        if any(isinstance(result, Failure) for result in results):
            answer = guarded(self._use_device)
            if isinstance(answer, Failure):
                raise DeviceFault(answer.cause)
        return dict(zip(batch, results, strict=True))

    def _use_device(self) -> float:
        import torch

        return torch.ones(1, device=self.device).item()


# The pool calls the three functions below in a worker's own process, which keeps its Worker here between calls.
_worker: Worker


def start() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is left to the parent
    end_with_parent()


def load(job: Job, process: int, plan: Capacity) -> None:
    global _worker
    _worker = Worker(job, process)
    gc.freeze()
    _use_threads(max(usable_cores() // plan.workers, 1))


def work(batch: Items) -> Results:
    return _worker.work(batch)


def _use_threads(count: int) -> None:
    import cv2
    import torch
    from threadpoolctl import threadpool_limits

    torch.set_num_threads(count)
    cv2.setNumThreads(1)  # photos are spread over the threads already
    threadpool_limits(1, "blas")
