"""Worker processes that each take a batch of photos all the way, from the files to the results.

While one decodes or searches for cycles, the others use the device. This process only hands out work, so it does not
load torch unless it does the work itself.
"""

import errno
import multiprocessing
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from importlib import import_module
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from volparts.common.ranks import end_with_parent, launched_rank, usable_cores
from volparts.config.commands import PhotoConfig

FEW = 16  # photos, for which starting workers would take longer than the work
SMALLEST_BATCH, LARGEST_BATCH = 4, 16
CPU_WORKERS = 2  # each holds its own torch and model; further cores become their threads
CPU_BATCH = 8  # twice as many take the workers together to 3 GB
GPU_WORKERS, GPU_MEMORY_EACH = 16, 3e9

Task = Callable[[list[Any]], list[Any]]  # from some items to a result for each
_task: Task | None = None  # of this worker


class Job(NamedTuple):
    """What each worker needs to build its task."""

    task: str  # a class, as module:name; the module may be relative to this package
    config: PhotoConfig
    arguments: tuple[Any, ...] = ()  # that the class takes after the config


class Failure(NamedTuple):
    cause: str


def work_through(job: Job, items: Sequence[Any], description: str) -> Iterator[tuple[int, Any]]:
    """Each item's index and its result or Failure, as they come."""
    alone = job.config.workers == 0 or (job.config.workers is None and len(items) <= FEW)
    with tqdm(desc=description, total=len(items), delay=1, mininterval=1, dynamic_ncols=True) as bar:
        for index, result in (_here if alone else _in_workers)(job, items):
            bar.update()
            yield index, result


def _here(job: Job, items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
    task = _build(job, launched_rank().on_node)
    size = job.config.batch or LARGEST_BATCH
    for first in range(0, len(items), size):
        yield from enumerate(_attempt(task, list(items[first : first + size])), first)


def _in_workers(job: Job, items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
    rank, others = launched_rank(), set(multiprocessing.active_children())
    cores = usable_cores()
    waiting, suspects, retried = deque(range(len(items))), deque[int](), set[int]()
    running: dict[Future[Any], tuple[int, list[int]]] = {}
    # One executor for each worker, so that a death is blamed on the right photos.
    workers = [_executor()]

    def start(number: int) -> None:
        process = rank.on_node if rank.per_node > 1 else number
        running[workers[number].submit(_start, job, process, max(cores // count, 1))] = number, []

    try:
        most, largest = workers[0].submit(_capacity, job.config.device).result()
        largest = job.config.batch or largest
        count = min(job.config.workers or min(most, cores), -(-len(items) // SMALLEST_BATCH))
        workers += [_executor() for _ in range(count - 1)]
        for number in range(count):
            start(number)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                number, batch = running.pop(future)
                if batch and isinstance(future.exception(), BrokenProcessPool):
                    # Each of its photos is tried again alone, and fails only if it takes that worker down too.
                    if batch[0] in retried:
                        yield batch[0], Failure("its worker process died, perhaps for lack of memory")
                    else:
                        suspects.extend(batch)
                        retried.update(batch)
                    workers[number] = _executor()
                    start(number)
                    continue
                results = future.result()
                # Batches shrink towards the end, so that the workers finish together.
                size = min(max(len(waiting) // (2 * count), SMALLEST_BATCH), largest, len(waiting))
                if taken := [suspects.popleft()] if suspects else [waiting.popleft() for _ in range(size)]:
                    running[_submit(workers[number], [items[index] for index in taken])] = number, taken
                yield from zip(batch, results, strict=True)
    except BrokenProcessPool as error:
        raise OSError("a worker process died while it loaded the model, perhaps for lack of memory") from error
    finally:
        for child in set(multiprocessing.active_children()) - others:
            child.kill()
        for worker in workers:
            worker.shutdown(cancel_futures=True)


def _executor() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _follow_parent)


def _submit(worker: ProcessPoolExecutor, items: list[Any]) -> Future[Any]:
    try:
        return worker.submit(_work, items)
    except BrokenProcessPool as error:  # it died between batches
        future: Future[Any] = Future()
        future.set_exception(error)
        return future


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and do not outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    end_with_parent()


def _capacity(device: str | int) -> tuple[int, int]:
    import torch

    from volparts.common.devices import choose_device

    if (chosen := choose_device(device)).type != "cuda":
        return CPU_WORKERS, CPU_BATCH
    gpus = torch.cuda.device_count() if device in ("auto", "cuda") and launched_rank().per_node == 1 else 1
    return gpus * max(min(GPU_WORKERS, int(torch.cuda.mem_get_info(chosen)[0] / GPU_MEMORY_EACH)), 1), LARGEST_BATCH


def _start(job: Job, process: int, threads: int) -> list[Any]:
    global _task
    import cv2
    import torch
    from threadpoolctl import threadpool_limits

    _task = _build(job, process)
    torch.set_num_threads(threads)
    cv2.setNumThreads(threads)
    threadpool_limits(1, "blas")
    return []


def _build(job: Job, process: int) -> Task:
    from volparts.common.devices import choose_device

    module, name = job.task.split(":")
    config = replace(job.config, device=str(choose_device(job.config.device, process)))
    return getattr(import_module(module, __package__), name)(config, *job.arguments)


def _work(items: list[Any]) -> list[Any]:
    assert _task is not None
    return _attempt(_task, items)


def _attempt(task: Task, items: list[Any]) -> list[Any]:
    """Whatever one photo does, the rest go on. Only a full disk stops them."""
    try:
        return task(items)
    except Exception as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise
        if len(items) == 1:
            return [Failure(" ".join(str(error).split()) or type(error).__name__)]
    return [result for item in items for result in _attempt(task, [item])]
