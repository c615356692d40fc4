"""What the benchmarks share."""

import sys
import time
from contextlib import suppress
from subprocess import DEVNULL
from typing import NamedTuple

import psutil
import torch


def seconds(work, repeats=5, clock=time.perf_counter):
    """The best of several runs, after one to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = clock()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(clock() - start)
    return min(times[1:])


def describe(device):
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    print(f"On {name}, torch {torch.__version__}")


class Timed(NamedTuple):
    seconds: float
    start: float  # by the clock that files are stamped with
    memory: int  # the most of all its processes together


def command(*arguments, program=("-m", "volparts")):
    start = time.time()
    peak = 0
    process = psutil.Popen([sys.executable, *program, *map(str, arguments)], stdout=DEVNULL, stderr=DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
            peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
            process.wait(0.25)
    assert process.returncode == 0, f"{arguments} failed"
    return Timed(time.time() - start, start, peak)


def table(*header):
    """Prints a header, and returns the function that prints a row."""

    def row(*cells):
        print("| " + " | ".join(cells) + " |", flush=True)

    print()
    row(*header)
    print("|---" * len(header) + "|")
    return row
