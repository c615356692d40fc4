"""Building all ASV spaces of the `paper` vocabulary, with each renderer that is installed."""

import argparse
import time
from importlib.util import find_spec

from timing import describe

from volparts.asv import build_spaces
from volparts.common.devices import choose_device
from volparts.geometry.rendering import rasterizer
from volparts.vocabulary import load_vocabulary, sweep_volume


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--entries", type=int, default=2500)
    options = parser.parse_args()
    device = choose_device(options.device)
    vocabulary = load_vocabulary("paper")
    describe(device)
    for renderer in ["torch", "pytorch3d"][: 1 + bool(find_spec("pytorch3d"))]:
        sweep_volume(vocabulary["cuboid"], 8, rasterizer(renderer), device)
        start = time.perf_counter()
        sweeps = {
            name: sweep_volume(volume, options.entries * min(len(volume.surfaces), 3), rasterizer(renderer), device)
            for name, volume in vocabulary.items()
        }
        views = sum(int(sweep.shares.any(1).sum()) for sweep in sweeps.values())
        swept = time.perf_counter()
        spaces = build_spaces(vocabulary, sweeps, 64, 16, options.entries)[1]
        spaces[-1][-1].mean.cpu()  # waits for the device
        print(f"{renderer}: {views} views in {swept - start:.1f} s,", end=" ")
        print(f"then {sum(map(len, spaces))} spaces in {time.perf_counter() - swept:.1f} s", flush=True)


if __name__ == "__main__":
    main()
