"""The face relational graph of one picture: which hypotheses compete, and which might be faces of one part."""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.ndimage import map_coordinates

from volparts.common.host import compiled
from volparts.config import Settings
from volparts.crf.circuit import Circuit, compile_circuit
from volparts.cues import Cues
from volparts.faces import Cycles

COMPETING = 0.25  # share of the smaller face that two must have in common
NEAR = 2.5  # pixels between contours that run together
# Steps to the pixels within NEAR, with their chamfer distances.
_STEPS = np.array([(y, x) for y in range(-2, 3) for x in range(-2, 3) if abs(x * y) < 4])
_LENGTHS = 0.955 * np.abs(_STEPS).max(1) + 0.4143 * np.abs(_STEPS).min(1)


class FaceGraph(NamedTuple):
    shared: Float[np.ndarray, "n n"]  # pixels in common
    conflicts: Bool[np.ndarray, "n n"]  # the selection edges
    # The groups of faces that could be a part: single faces, relational nodes, and linked relational nodes.
    groups: tuple[Int[np.ndarray, "n 1"], Int[np.ndarray, "p 2"], Int[np.ndarray, "t 3"]]
    touching: tuple[Bool[np.ndarray, "g order points"], ...]  # where each face's cycle runs along another of its group
    links: Int[np.ndarray, "t 3"]  # the pairs within each triple, in the order of `itertools.combinations`; -1 if none
    corners: Float[np.ndarray, " t"]  # how near, in pixels, the faces of each triple come to meeting at one point
    circuit: Circuit

    def members(self) -> list[list[int]]:
        return [group for same_order in self.groups for group in same_order.tolist()]

    def faces(self) -> Int[np.ndarray, "n+p+t 3"]:
        """Return the three faces of each group. A group of under three repeats its faces."""
        return np.concatenate([same_order[:, np.arange(3) % same_order.shape[1]] for same_order in self.groups])

    def orders(self) -> Int[np.ndarray, " n+p+t"]:
        return np.repeat([1, 2, 3], [len(same_order) for same_order in self.groups])

    def uses(self) -> Float[np.ndarray, "n+p+t n"]:
        """Return a matrix that is 1 where a group holds a face."""
        return (self.faces()[:, :, None] == np.arange(len(self.shared))).any(1).astype(float)


def build_graph(faces: Cycles, cues: Cues[np.ndarray], settings: Settings) -> FaceGraph:
    """Build one picture's graph, with the circuit of all its consistent labelings."""
    count = len(faces.scores)
    shared = faces.overlaps()
    conflicts = shared > COMPETING * np.minimum(shared.diagonal(), shared.diagonal()[:, None])
    gaps = _gaps(faces.picture, np.ascontiguousarray(faces.unions.T), np.ascontiguousarray(faces.points))
    along = gaps < NEAR
    adjacent = (np.maximum(along.mean(2), along.mean(2).T) > settings.grouping.adjacent) & ~conflicts
    # How far the stretch that two faces share is a crease, and not an occluding boundary.
    readings = [
        map_coordinates(strength, (faces.points.imag, faces.points.real), order=1, mode="nearest")
        for strength in (cues.boundary, cues.crease)
    ]
    sums = (along @ (np.stack(readings, 2) + 0.02)).transpose(2, 0, 1)
    boundary, crease = sums + sums.mT
    joined = (2 * crease / (boundary + crease + 1e-6)).clip(None, 1) * adjacent

    def promise(groups: Int[np.ndarray, "g k"]) -> Float[np.ndarray, " g"]:
        """Return a fixed score, so that pruning does not depend on the weights: that of the weakest face and link."""
        links = joined[groups[:, :, None], groups[:, None]].max(2).min(1) if groups.shape[1] > 1 else 1
        return faces.scores[groups].min(1) * links

    def strongest(groups: Int[np.ndarray, "g k"]) -> Int[np.ndarray, "m k"]:
        most = settings.grouping.groups_per_face * count * (groups.shape[1] <= settings.largest_group)
        return groups[np.argsort(-promise(groups), stable=True)[:most]]

    pairs = strongest(np.argwhere(np.triu(joined > settings.grouping.joined)))
    pair_index = np.full((count, count), -1)
    pair_index[pairs[:, 0], pairs[:, 1]] = np.arange(len(pairs))
    linked = (pair_index >= 0) | (pair_index.T >= 0)
    chains = np.sort(np.argwhere(linked[:, :, None] & linked[None] & ~conflicts[:, None]), 1)
    triples = strongest(chains[np.unique(chains @ [count**2, count, 1], return_index=True)[1]])
    links = np.stack([pair_index[triples[:, a], triples[:, b]] for a, b in itertools.combinations(range(3), 2)], 1)
    groups = (np.arange(count)[:, None], pairs, triples)
    others = along & ~np.eye(count, dtype=bool)[..., None]
    touching = tuple(others[members[:, :, None], members[:, None]].any(2) for members in groups)
    members = [group for same_order in groups for group in same_order.tolist()]
    circuit = compile_circuit(
        members, conflicts & settings.crf, np.concatenate([*map(promise, groups)]), settings.crf_budget
    )
    return FaceGraph(
        shared, conflicts, groups, touching, links, _corners(gaps, np.ascontiguousarray(faces.points), triples), circuit
    )


@compiled
def _gaps(picture: np.ndarray, holders: np.ndarray, cycles: np.ndarray) -> np.ndarray:
    """Find pixels from each point of one cycle to another face, where that is within NEAR.

    `holders` is regions by faces.
    """
    height, width = picture.shape
    count, points = cycles.shape
    gaps = np.full((count, count, points), np.inf, np.float32)
    for face in range(count):
        for point in range(points):
            y = min(max(round(cycles[face, point].imag), 0), height - 1)
            x = min(max(round(cycles[face, point].real), 0), width - 1)
            for step in range(len(_STEPS)):
                row = y + _STEPS[step, 0]
                column = x + _STEPS[step, 1]
                if 0 <= row < height and 0 <= column < width:
                    for other in range(count):
                        if holders[picture[row, column], other]:
                            gaps[face, other, point] = min(gaps[face, other, point], _LENGTHS[step])
    return gaps


@compiled
def _corners(gaps: np.ndarray, cycles: np.ndarray, triples: np.ndarray) -> np.ndarray:
    """Among the points on each triple's first cycle, find the least distance to the farther of the other two faces."""
    corners = np.full(len(triples), np.inf)
    for row in range(len(triples)):
        first = triples[row, 0]
        for point in range(cycles.shape[1]):
            farther = 0.0
            for other in triples[row, 1:]:
                squared = gaps[first, other, point] ** 2
                for far in cycles[other, : cycles.shape[1] * (squared == np.inf)]:
                    offset = far - cycles[first, point]
                    squared = min(squared, max(offset.real**2 + offset.imag**2, NEAR**2))
                farther = max(farther, squared)
            corners[row] = min(corners[row], farther**0.5)
    return corners
