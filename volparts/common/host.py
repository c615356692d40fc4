"""Work that is sequential by nature: compiled loops, threads for them, and the arrays that cross to the device."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numba
import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

Result = TypeVar("Result")


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a function at its first call. The machine code is kept for later runs, if some folder can be written."""
    try:
        return numba.njit(function, cache=True, nogil=True)
    except RuntimeError:  # numba can write neither beside the source nor in the home folder
        return numba.njit(function, nogil=True)


def in_threads(function: Callable[..., Result], *arguments: Iterable[Any]) -> list[Result]:
    """`map`, on as many threads as torch uses. The function should spend its time in compiled code."""
    calls = list(zip(*arguments, strict=True))
    return list(ahead(lambda call: function(*call), calls, len(calls)))


def ahead(function: Callable[[Any], Result], items: Sequence[Any], lead: int) -> Iterator[Result]:
    """The same, lazily: the threads stay at most `lead` items ahead of the reader, which bounds their memory."""
    if min(len(items), torch.get_num_threads()) < 2:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > lead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def to_device(values: Any, device: torch.device) -> Tensor:
    """Host data as a tensor, with real numbers in single precision."""
    array = np.asarray(values)
    narrower = {"f": np.float32, "c": np.complex64}.get(array.dtype.kind, array.dtype)
    return torch.from_numpy(np.ascontiguousarray(array, narrower)).to(device)


def owners(lists: Sequence[Any]) -> Int[np.ndarray, " n"]:
    """For each item of some lists that are run together, the number of its list."""
    return np.repeat(np.arange(len(lists)), [len(items) for items in lists])


def starts(lists: Sequence[Any]) -> Int[np.ndarray, " lists+1"]:
    """Where each of some lists begins when they are run together, and last their total length."""
    return np.cumsum([0, *map(len, lists)])


@compiled
def first_component(members: np.ndarray, linked: np.ndarray) -> np.ndarray:
    """Those `members` of a graph that are connected, through members, to the first."""
    component, queue = np.zeros_like(members), [-1]
    while len(queue):
        node = queue.pop()
        for other in range(len(members)):
            if members[other] and not component[other] and (linked[node, other] if node >= 0 else len(queue) == 0):
                component[other] = True
                queue.append(other)
    return component
