"""Awkward photos beside a usual one: time apart from decoding, and the process's peak memory."""

import resource

import numpy as np
import skimage.data
from PIL import Image
from timing import seconds

import volparts
from volparts.draw import draw_overlay


def main():
    model = volparts.load()
    coffee = Image.fromarray(skimage.data.coffee())
    squares = (np.indices((1024, 1024)) // 64).sum(0) % 2
    photos = {
        "usual": lambda: coffee,
        "1 by 1": lambda: coffee.resize((1, 1)),
        "10,000 by 50": lambda: coffee.resize((10_000, 50)),
        "noise": lambda: Image.fromarray(np.random.default_rng(0).integers(0, 256, (1536, 2048, 3), np.uint8)),
        "checkerboard": lambda: Image.fromarray(np.uint8(255 * squares)).convert("RGB"),
        "50 megapixels": lambda: coffee.resize((8660, 5774)),
        "50 blank megapixels": lambda: Image.new("RGB", (8660, 5774), "grey"),
    }
    times = {}
    for name, make in photos.items():
        photo = make()
        times[name] = seconds(lambda photo=photo: draw_overlay(photo, model(photo)), 2)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"{name}: {times[name]:.2f} s, {times[name] / times['usual']:.1f} times the usual; {peak:.1f} GB so far")


if __name__ == "__main__":
    main()
