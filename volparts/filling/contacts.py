"""Which parts of an object must touch, for it to hang together."""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.cluster.hierarchy import DisjointSet

from volparts.common.host import to_device
from volparts.common.tensors import select, to_numpy
from volparts.filling.residuals import Neighbours, skin_points
from volparts.geometry import Primitives
from volparts.vocabulary import Volume, Volumes

LINKS = 3  # that one part may be asked to keep
FARTHEST = 3.0  # of the smaller part's diagonals. A wider gap means that two things were taken for one


def find_neighbours(
    primitives: Primitives, volumes: Volumes, objects: Int[np.ndarray, " n"], movable: Bool[np.ndarray, " n"]
) -> Neighbours | None:
    """Find them for each `movable` part.

    The narrowest gaps form a spanning tree of each object, and the smaller part at each gap has to close it.
    """
    pairs = np.argwhere(np.triu(objects[:, None] == objects, 1))
    if not len(pairs):
        return None
    device = volumes.number.device
    both, surfaces, skins = select(
        (primitives, volumes.table(Volume.surface), primitives.place(volumes.table(skin_points))),
        to_device(pairs, device),
    )
    gaps: Float[np.ndarray, " pairs"]
    gaps, diagonals = to_numpy((surfaces.distance(both, skins.flip(1)).amin((1, 2)), primitives.size.norm(dim=1)))

    links = np.full((len(objects), LINKS), -1)
    joined = DisjointSet(range(len(objects)))
    for number in gaps.argsort():
        pair = sorted(pairs[number].tolist(), key=lambda part: diagonals[part])
        movers = [part for part in pair if movable[part] and links[part, -1] < 0]
        if gaps[number] > FARTHEST * diagonals[pair[0]]:
            continue
        touching = gaps[number] < 0.02 * diagonals[pair[0]]
        if (movers or touching) and joined.merge(*pair) and movers:
            links[movers[0], (links[movers[0]] >= 0).sum()] = sum(pair) - movers[0]
    links = links[movable]
    index = to_device(links[:, : max((links >= 0).sum(1).max(), 1)], device)
    return Neighbours(*select((primitives, volumes.table(Volume.surface)), index), used=index >= 0)
