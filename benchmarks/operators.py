"""What a batch costs the process that drives a GPU, measured on any machine: operators, reads, and host work."""

import argparse
import itertools
import tempfile
import time
from collections import Counter
from functools import partial

import cv2
import torch
from threadpoolctl import threadpool_limits
from timing import table
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import volparts
from volparts.cli.arguments import compose_config
from volparts.cli.batch.worker import Job, build
from volparts.data.inputs import list_inputs

counts = Counter()


class Operators(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        masked = function is torch.ops.aten.index.Tensor and any(
            getattr(i, "dtype", 0) == torch.bool for i in arguments[1]
        )
        counts["operators"] += not function.is_view
        counts["reads"] += masked or any(name in str(function) for name in ("_local_scalar_dense", "nonzero", "unique"))
        return function(*arguments, **options or {})


class Functions(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        counts["reads"] += getattr(function, "__name__", "") in ("numpy", "tolist", "__array__")
        start = time.process_time()
        result = function(*arguments, **options or {})
        # Photos are resized on the host, whatever the device.
        if function is not torch.nn.functional.interpolate or result.dtype != torch.uint8:
            counts["seconds"] += time.process_time() - start
        return result


def as_tensor_work(function, *arguments):
    """For the networks' pass. On a CPU, freeing its huge tensors would otherwise count as the host's work."""
    before = counts["seconds"]
    start = time.process_time()
    result = function(*arguments)
    counts["seconds"] = before + time.process_time() - start
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="+", help="photos, folders or a manifest")
    parser.add_argument("--batch", type=int, default=256)
    options = parser.parse_args()
    sources = list_inputs(options.inputs)
    row = table("For a photo", "")
    files = [source.record.path for source in itertools.islice(itertools.cycle(sources), options.batch)]
    model = volparts.load(device="cpu", batch=options.batch)
    model(files[:16])
    with Functions(), Operators():
        model(files)
    row(f"Tensor operators, at batch={options.batch}", f"{counts['operators'] / len(files):.1f}")
    row("Reads", f"{counts['reads'] / len(files):.2f}")

    # On one thread, so that the time is the sum over all the threads that there might be.
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    threadpool_limits(1)
    with tempfile.TemporaryDirectory() as folder:
        config = compose_config(
            "infer", ["device=cpu", "overlay=false", f"batch={options.batch}", f"output='{folder}'"]
        )
        task = build(Job(".parts:FindParts", config), 0)
        first, *rest = sources
        task([first])
        task.model.front_end.predict = partial(as_tensor_work, task.model.front_end.predict)
        counts["seconds"] = 0
        start = time.process_time()
        with Functions():
            task(rest)
        host = (time.process_time() - start - counts["seconds"]) / len(rest)
    row("Host work outside tensor operators, from file to file", f"{host * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
