"""Handing photos out to workers, and replacing one that dies or loses its device.

This process does not load torch, unless there are so few photos that it does the work itself.
"""

import multiprocessing
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from itertools import islice
from typing import Any

from tqdm.auto import tqdm

from volparts.cli.batch import worker
from volparts.cli.batch.failures import DeviceFault, Failure
from volparts.cli.batch.worker import SMALLEST_BATCH, Capacity, Items, Job, Results, Worker, capacity
from volparts.common.ranks import launched_rank

FEW = 16  # photos, for which starting workers would take longer than the work
KILLED = -9  # the exit code of a process that got SIGKILL, which is how a system takes back memory


def work_through(job: Job, items: Sequence[Any], description: str) -> Iterator[tuple[int, Any]]:
    """Give each item's index and its result or Failure, as they come."""
    alone = job.config.workers == 0 or (job.config.workers is None and len(items) <= FEW)
    do = _here if alone or not items else _Pool
    with tqdm(desc=description, total=len(items), delay=1, mininterval=1, dynamic_ncols=True) as bar:
        for index, result in do(job, dict(enumerate(items))):
            bar.update()
            yield index, result


def _here(job: Job, items: Items) -> Iterator[tuple[int, Any]]:
    own = Worker(job, launched_rank().on_node)
    size = capacity(job.config, len(items)).batch
    left = dict(items)
    while left:
        try:
            results = own.work(dict(islice(left.items(), size)))
        except DeviceFault:  # only a new process gets the device back
            yield from _Pool(job, left)
            return
        for index, result in results.items():
            del left[index]
            yield index, result


class _Process:
    """A worker's process. Each has an executor of its own, because one death breaks a whole executor."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.batch: list[int] = []  # in hand
        self.answers = 0  # the first says that it has loaded the model
        self.executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), worker.start)
        # An executor starts its process at the first call, and before Python 3.14 has no way to kill it.
        others = multiprocessing.active_children()
        self.call: Future[Any] | None = self.executor.submit(int)
        self.children = [child for child in multiprocessing.active_children() if child not in others]

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        try:
            self.call = self.executor.submit(function, *arguments)
        except BrokenProcessPool as error:  # it died between two calls
            self.call = Future()
            self.call.set_exception(error)
        return self.call

    def stop(self) -> None:
        for child in self.children:
            child.kill()
        self.executor.shutdown()

    def death(self) -> str:
        """Say how it ended, once it has."""
        self.executor.shutdown()
        codes = [child.exitcode for child in self.children]
        if codes == [KILLED]:
            return "died, perhaps for lack of memory"
        return f"died with exit code {codes[0]}" if codes else "died"


class _Pool:
    def __init__(self, job: Job, items: Items) -> None:
        self.job = job
        self.items = items
        self.processes: dict[int, _Process] = {}
        self.waiting = deque(items)
        self.suspects: deque[int] = deque()  # which a process had in hand when it was lost
        self.retried: set[int] = set()

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        try:
            self._start_all()
            while self.waiting or self.suspects or any(process.batch for process in self.processes.values()):
                calls = {process.call: process for process in self.processes.values() if process.call}
                # On Windows, Ctrl-C cannot break into a wait that has no end.
                done, _ = wait(calls, timeout=1, return_when=FIRST_COMPLETED)
                results: Results = {}
                for call in done:
                    results |= self._hear(calls[call], call)
                for process in self.processes.values():
                    self._hand_out(process)
                yield from results.items()
        finally:
            for process in self.processes.values():
                process.stop()

    def _start_all(self) -> None:
        """The first process sees the device, and says how many more it takes."""
        first = self.processes[0] = _Process(0)
        try:
            self.capacity: Capacity = first.ask(capacity, self.job.config, len(self.items)).result()
        except BrokenProcessPool as error:
            raise OSError(f"while it started, a worker process {first.death()}") from error
        self._load(first)
        for number in range(1, self.capacity.workers):
            self._load(_Process(number))

    def _load(self, process: _Process) -> None:
        self.processes[process.number] = process
        rank = launched_rank()
        process.ask(worker.load, self.job, rank.on_node if rank.per_node > 1 else process.number, self.capacity)

    def _hear(self, process: _Process, call: Future[Any]) -> Results:
        """Take a process's answer. An error that is not one photo's own stops the whole run."""
        try:
            finished = call.result()
        except BrokenProcessPool:
            return self._replace(process, f"worker process {process.death()}")
        except DeviceFault as fault:
            return self._replace(process, f"worker process lost its device: {fault}")
        process.call = None
        process.answers += 1
        process.batch = []
        return finished or {}

    def _hand_out(self, process: _Process) -> None:
        if process.call:
            return
        process.batch = self._next_batch(process)
        if process.batch:
            process.ask(worker.work, {index: self.items[index] for index in process.batch})

    def _next_batch(self, process: _Process) -> list[int]:
        # A suspect goes alone, so that a death is its own. So does a process's first photo, for an early result.
        if self.suspects:
            return [self.suspects.popleft()]
        # Batches shrink towards the end, so that the workers finish together.
        share = max(len(self.waiting) // self.capacity.workers, SMALLEST_BATCH)
        size = 1 if process.answers == 1 else min(share, self.capacity.batch)
        return [self.waiting.popleft() for _ in range(min(size, len(self.waiting)))]

    def _replace(self, process: _Process, cause: str) -> Results:
        """Each of a lost process's photos is tried again alone, and fails only if it takes that process down too."""
        process.stop()
        if not process.answers:
            raise OSError(f"while it loaded the model, a {cause}")
        self._load(_Process(process.number))
        lost = process.batch
        if lost and lost[0] in self.retried:
            return {lost[0]: Failure(f"its {cause}")}
        self.suspects.extend(lost)
        self.retried.update(lost)
        return {}
