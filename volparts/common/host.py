"""Work that is sequential by nature: compiled loops, threads for them, and the arrays that cross to the device."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import numba
import numpy as np
import torch
from jaxtyping import Int
from threadpoolctl import threadpool_limits
from torch import Tensor

from volparts.common.ranks import allowed_cores

THREAD_NAME = "volparts"
Result = TypeVar("Result")


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a function at its first call. The machine code is kept for later runs, if some folder can be written."""
    try:
        return numba.njit(function, cache=True, nogil=True)
    except RuntimeError:  # numba can write neither beside the source nor in the home folder
        return numba.njit(function, nogil=True)


def in_threads(function: Callable[..., Result], *arguments: Iterable[Any]) -> list[Result]:
    """Do what `map` does, on as many threads as torch uses. The function should spend its time in compiled code."""
    calls = list(zip(*arguments, strict=True))
    return list(ahead(lambda call: function(*call), calls, len(calls)))


def ahead(function: Callable[[Any], Result], items: Sequence[Any], lead: int) -> Iterator[Result]:
    """Map lazily in threads. They stay at most `lead` items ahead of the reader, which bounds their memory."""
    threads = min(torch.get_num_threads(), allowed_cores())
    if min(len(items), threads) < 2 or threading.current_thread().name.startswith(THREAD_NAME):
        yield from map(function, items)
        return
    pool = _pool(threads, os.getpid())
    running: deque[Future[Result]] = deque()
    try:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > lead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        for call in running:
            call.cancel()


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """A forked `process` has lost its parent's threads, and gets its own."""
    return ThreadPoolExecutor(threads, THREAD_NAME, _work_alone)


def _work_alone() -> None:
    """Keep this thread from starting an OpenMP team of its own, or threads would grow as the square of the cores."""
    torch.get_num_threads()  # torch sets a thread's count when it is first used there
    threadpool_limits(1, "openmp")


def to_device(values: Any, device: torch.device) -> Tensor:
    """Make host data a tensor, with real numbers in single precision. The copy does not wait for the device."""
    array = np.asarray(values)
    narrower = {"f": np.float32, "c": np.complex64}.get(array.dtype.kind, array.dtype)
    tensor = torch.from_numpy(np.ascontiguousarray(array, narrower))
    if device.type == "cuda":
        with torch.cuda.device(device):  # or pinning would open a context on the first GPU
            tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=device.type != "mps")  # MPS could read the array after it is freed


def owners(lists: Sequence[Any]) -> Int[np.ndarray, " n"]:
    """For each item of some lists that are run together, return the number of its list."""
    return np.repeat(np.arange(len(lists)), [len(items) for items in lists])


def starts(lists: Sequence[Any]) -> Int[np.ndarray, " lists+1"]:
    """Say where each of some lists begins when they are run together, and last their total length."""
    return np.cumsum([0, *map(len, lists)])


@compiled
def first_component(members: np.ndarray, linked: np.ndarray) -> np.ndarray:
    """Find those `members` of a graph that are connected, through members, to the first."""
    component = np.zeros_like(members)
    queue = [-1]
    while len(queue):
        node = queue.pop()
        for other in range(len(members)):
            if members[other] and not component[other] and (linked[node, other] if node >= 0 else len(queue) == 0):
                component[other] = True
                queue.append(other)
    return component
