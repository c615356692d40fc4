"""What a batch costs the process that drives a GPU, measured on any machine with the tests' simulated device."""

import argparse
import itertools
import sys
from pathlib import Path

from timing import table

import volparts
from volparts.data.inputs import list_inputs

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from second_device import operators, second_device, waits


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="+", help="photos, folders or a manifest")
    parser.add_argument("--batch", type=int, default=256)
    options = parser.parse_args()
    sources = itertools.cycle(list_inputs(options.inputs))
    files = [source.record.path for source in itertools.islice(sources, options.batch)]
    model = volparts.load(device="cpu", batch=options.batch)
    with second_device() as device:
        model.to(device)
        model(files[:8])
        operators.clear()
        waits.clear()
        model(files)
    row = table(f"At batch={options.batch}", "")
    row("Tensor operators other than views, for a photo", f"{operators.total() / len(files):.1f}")
    row("Waits for the device, copies included, for the batch", str(waits.total()))


if __name__ == "__main__":
    main()
