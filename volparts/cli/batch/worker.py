"""A process that owns one device and takes batches of photos all the way, from the files to the results."""

import gc
import signal
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from importlib import import_module
from typing import Any, NamedTuple

from volparts.cli.batch.failures import DeviceFault, Failure, Task, attempt, guarded
from volparts.common.memory import keep_few_kernels, keep_freed_memory, no_collection
from volparts.common.ranks import end_with_parent, launched_rank, usable_cores
from volparts.config.commands import PhotoConfig

SMALLEST_BATCH = 4
CPU_WORKERS = 2  # each holds its own torch and model; further cores become their threads
GPU_LANES = 3  # so that one batch is decoded and one written while a third has the device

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
    lanes: int  # batches that one worker has in hand at once


@no_collection()
def capacity(config: PhotoConfig, items: int) -> Capacity:
    import torch

    from volparts.common.devices import choose_device, usual_batch

    device, workers = choose_device(config.device), min(CPU_WORKERS, usable_cores())
    if device.type != "cpu":
        every_gpu = device.type == "cuda" and config.device in ("auto", "cuda") and launched_rank().per_node == 1
        workers = torch.cuda.device_count() if every_gpu else 1
    workers = min(config.workers or workers, -(-items // SMALLEST_BATCH))
    return Capacity(workers, config.batch or usual_batch(device), GPU_LANES if device.type == "cuda" else 1)


@no_collection()
def build(job: Job, process: int) -> Task:
    from volparts.common.devices import choose_device

    keep_freed_memory()
    keep_few_kernels()
    module, name = job.task.split(":")
    config = replace(job.config, device=str(choose_device(job.config.device, process)))
    return getattr(import_module(module, __package__), name)(config, *job.arguments)


class Worker:
    """A job's task on one device."""

    def __init__(self, job: Job, process: int, lanes: int = 1) -> None:
        from volparts.common.devices import choose_device

        self.task = build(job, process)
        self.device = choose_device(job.config.device, process)
        self.lanes = ThreadPoolExecutor(lanes) if lanes > 1 else None
        self.running: set[Future[Results]] = set()

    def work(self, batch: Items) -> Results:
        """Do one batch. If the device no longer works afterwards, its failures were not the photos' own."""
        results = attempt(self.task, list(batch.values()))
        if any(isinstance(result, Failure) for result in results):
            answer = guarded(self._use_device)
            if isinstance(answer, Failure):
                raise DeviceFault(answer.cause)
        return dict(zip(batch, results, strict=True))

    def exchange(self, batches: list[Items]) -> list[Results]:
        """Take on more batches, and return those that are done as soon as one is. The rest go on meanwhile."""
        if self.lanes is None:
            return [self.work(batch) for batch in batches]
        self.running |= {self.lanes.submit(self.work, batch) for batch in batches}
        done, self.running = wait(self.running, return_when=FIRST_COMPLETED)
        return [future.result() for future in done]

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
    _worker = Worker(job, process, plan.lanes)
    gc.freeze()
    _use_threads(max(usable_cores() // plan.workers, 1))


def exchange(batches: list[Items]) -> list[Results]:
    return _worker.exchange(batches)


def _use_threads(count: int) -> None:
    import cv2
    import torch
    from threadpoolctl import threadpool_limits

    torch.set_num_threads(count)
    cv2.setNumThreads(1)  # photos are spread over the threads already
    threadpool_limits(1, "blas")
