"""The memory of a process that is volparts's own."""

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# glibc's numbers for two of its settings
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3


def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the system, and faulting it in again takes a tenth of a CPU's time."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 2**28)
        mallopt(_TRIM_THRESHOLD, 2**29)


def keep_few_kernels() -> None:
    """On a CPU, torch keeps a thousand kernels, one for each shape. Photos of many shapes fill a gigabyte with them."""
    for name in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
        os.environ.setdefault(name, "64")


@contextmanager
def no_collection() -> Iterator[None]:
    """Pause the garbage collector for imports, which make very many objects and no garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
