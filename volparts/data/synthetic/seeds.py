"""The random numbers of each scene."""

import numpy as np

# Scenes of different streams share no seed, so that nothing is tested on what it was trained on.
STREAMS = ("cues", "parts", "validation", "test")


def scene_generator(stream: str, index: int, seed: int = 0) -> np.random.Generator:
    return np.random.default_rng([STREAMS.index(stream), seed, index])
