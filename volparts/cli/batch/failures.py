"""Whatever one photo does, the rest go on. Only a full disk stops them."""

import errno
from collections.abc import Callable
from typing import Any, NamedTuple

Task = Callable[[list[Any]], list[Any]]  # from some items to a result or a Failure for each


class Failure(NamedTuple):
    cause: str


class DeviceFault(Exception):
    """The process has lost its device. After a fault such as a bad memory access, CUDA fails every later call."""


def guarded(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return its result, or its Failure."""
    try:
        return function(*arguments)
    except Exception as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise
        return Failure(" ".join(str(error).split()) or type(error).__name__)


def attempt(task: Task, items: list[Any]) -> list[Any]:
    """Return each item's result or Failure. A batch that fails as a whole is halved until the culprit is alone."""
    if not isinstance(results := guarded(task, items), Failure):
        return results
    half = len(items) // 2
    return attempt(task, items[:half]) + attempt(task, items[half:]) if half else [results]
