"""Progress bars for long work."""

from collections.abc import Iterable
from typing import TypeVar

from tqdm.auto import tqdm

Item = TypeVar("Item")


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """Show a bar over some items, once the work has taken a second."""
    return tqdm(items, description, total, delay=1, mininterval=1, dynamic_ncols=True)
