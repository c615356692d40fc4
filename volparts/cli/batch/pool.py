"""Handing photos out to workers, and replacing one that dies.

This process does not load torch, unless there are so few photos that it does the work itself.
"""

import multiprocessing
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from tqdm.auto import tqdm

from volparts.cli.batch.failures import Failure, attempt
from volparts.cli.batch.worker import SMALLEST_BATCH, Capacity, Job, build, capacity, serve
from volparts.common.memory import no_collection
from volparts.common.ranks import launched_rank

FEW = 16  # photos, for which starting workers would take longer than the work


def work_through(job: Job, items: Sequence[Any], description: str) -> Iterator[tuple[int, Any]]:
    """Each item's index and its result or Failure, as they come."""
    alone = job.config.workers == 0 or (job.config.workers is None and len(items) <= FEW)
    with tqdm(desc=description, total=len(items), delay=1, mininterval=1, dynamic_ncols=True) as bar:
        for index, result in _here(job, items) if alone or not items else _Pool(job, items):
            bar.update()
            yield index, result


def _here(job: Job, items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
    with no_collection():
        task, size = build(job, launched_rank().on_node), capacity(job.config, len(items)).batch
    for first in range(0, len(items), size):
        yield from enumerate(attempt(task, list(items[first : first + size])), first)


@dataclass
class _Worker:
    number: int
    process: BaseProcess
    batches: list[list[int]] = field(default_factory=list)  # in hand
    answers: int = 0  # the first says that it is ready


class _Pool:
    def __init__(self, job: Job, items: Sequence[Any]) -> None:
        self.job, self.items, self.workers = job, items, dict[Connection, _Worker]()
        self.waiting, self.suspects, self.retried = deque(range(len(items))), deque[int](), set[int]()
        self.capacity = Capacity(1, 1, 1)  # until the first worker has seen the device

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        try:
            self._start(0)
            while self.waiting or self.suspects or any(worker.batches for worker in self.workers.values()):
                for connection in wait(list(self.workers)):
                    assert isinstance(connection, Connection)
                    yield from self._hear(connection)
        finally:
            for worker in self.workers.values():
                worker.process.kill()
                worker.process.join()

    def _start(self, number: int) -> None:
        rank, context = launched_rank(), multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        arguments = theirs, self.job, len(self.items), rank.on_node if rank.per_node > 1 else number
        (process := context.Process(target=serve, args=arguments)).start()
        theirs.close()
        self.workers[ours] = _Worker(number, process)

    def _hear(self, connection: Connection) -> list[tuple[int, Any]]:
        try:
            worker, message = self.workers[connection], connection.recv()
        except (EOFError, OSError):
            return self._replace(connection)
        if isinstance(message, Exception):
            raise message
        if isinstance(message, Capacity):
            self.capacity = message
            for number in range(len(self.workers), message.workers):
                self._start(number)
            return []
        indices, results = message
        worker.batches, worker.answers = [batch for batch in worker.batches if batch != indices], worker.answers + 1
        while batch := self._next_batch(worker):
            worker.batches.append(batch)
            with suppress(OSError):  # it has died, which the next wait will show
                connection.send((batch, [self.items[index] for index in batch]))
        return list(zip(indices, results, strict=True))

    def _next_batch(self, worker: _Worker) -> list[int]:
        # A worker's first photo goes alone, for an early result. So does a suspect, so that a death is its own.
        if worker.batches and (worker.answers == 1 or self.suspects or worker.batches[0][0] in self.retried):
            return []
        if self.suspects:
            return [self.suspects.popleft()]
        workers, largest, lanes = self.capacity
        # Batches shrink towards the end, so that the workers finish together.
        size = 1 if worker.answers == 1 else min(max(len(self.waiting) // (workers * lanes), SMALLEST_BATCH), largest)
        return [self.waiting.popleft() for _ in range(min(size, len(self.waiting)) * (len(worker.batches) < lanes))]

    def _replace(self, connection: Connection) -> list[tuple[int, Failure]]:
        """Each of a dead worker's photos is tried again alone, and fails only if it takes that worker down too."""
        worker = self.workers.pop(connection)
        worker.process.join()
        if not worker.answers:
            raise OSError("a worker process died while it loaded the model, perhaps for lack of memory")
        self._start(worker.number)
        lost = [index for batch in worker.batches for index in batch]
        if lost and lost[0] in self.retried:
            return [(lost[0], Failure("its worker process died, perhaps for lack of memory"))]
        self.suspects.extend(lost)
        self.retried.update(lost)
        return []
