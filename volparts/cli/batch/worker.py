"""A process that owns one device and takes batches of photos all the way, from the files to the results."""

import gc
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from volparts.cli.batch.failures import Task, attempt
from volparts.common.memory import keep_few_kernels, keep_freed_memory, no_collection
from volparts.common.ranks import end_with_parent, launched_rank, usable_cores
from volparts.config.commands import PhotoConfig

SMALLEST_BATCH = 4
CPU_WORKERS = 2  # each holds its own torch and model; further cores become their threads
GPU_LANES = 3  # so that one batch is decoded and one written while a third has the device


class Job(NamedTuple):
    """What each worker needs to build its task."""

    task: str  # a class, as module:name; the module may be relative to this package
    config: PhotoConfig
    arguments: tuple[Any, ...] = ()  # that the class takes after the config


class Capacity(NamedTuple):
    workers: int
    batch: int
    lanes: int  # batches that one worker has in hand at once


def capacity(config: PhotoConfig, items: int) -> Capacity:
    import torch

    from volparts.common.devices import choose_device, usual_batch

    device, workers = choose_device(config.device), min(CPU_WORKERS, usable_cores())
    if device.type != "cpu":
        every_gpu = device.type == "cuda" and config.device in ("auto", "cuda") and launched_rank().per_node == 1
        workers = torch.cuda.device_count() if every_gpu else 1
    workers = min(config.workers or workers, -(-items // SMALLEST_BATCH))
    return Capacity(workers, config.batch or usual_batch(device), GPU_LANES if device.type == "cuda" else 1)


def build(job: Job, process: int) -> Task:
    from volparts.common.devices import choose_device

    keep_freed_memory()
    keep_few_kernels()
    module, name = job.task.split(":")
    config = replace(job.config, device=str(choose_device(job.config.device, process)))
    return getattr(import_module(module, __package__), name)(config, *job.arguments)


def serve(parent: Connection, job: Job, items: int, process: int) -> None:
    """Sends its Capacity, an empty result when it is ready, and then each batch's indices and results.

    It sends any error that should stop the whole run.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is left to the parent
    end_with_parent()
    sending = threading.Lock()

    def send(message: Any) -> None:
        with sending:
            parent.send(message)

    def work(indices: list[int], batch: list[Any]) -> None:
        try:
            send((indices, attempt(task, batch)))
        except Exception as error:
            send(error)

    try:
        with no_collection():
            send(plan := capacity(job.config, items))
            task = build(job, process)
            gc.freeze()
        _use_threads(max(usable_cores() // plan.workers, 1))
        send(([], []))
    except Exception as error:
        return send(error)
    with ThreadPoolExecutor(plan.lanes) as lanes:
        while True:
            if plan.lanes > 1:
                lanes.submit(work, *parent.recv())
            else:
                work(*parent.recv())


def _use_threads(count: int) -> None:
    import cv2
    import torch
    from threadpoolctl import threadpool_limits

    torch.set_num_threads(count)
    cv2.setNumThreads(1)  # photos are spread over the threads already
    threadpool_limits(1, "blas")
