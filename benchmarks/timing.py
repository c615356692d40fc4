"""What the benchmarks share."""

import time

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
