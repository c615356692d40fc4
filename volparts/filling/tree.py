"""Candidate regions for approximate parts: a tree that merges small cells of a solid into ever larger lumps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from volparts.common.host import compiled, starts
from volparts.filling.points import Samples

CELL_POINTS = 14  # about so many samples share a cell
DEPTH_STEP = 5.0  # in tolerances; a cell is cut into slices of this depth


class Forest(NamedTuple):
    """A tree for each object. A node comes after its children."""

    members: list[Int[np.ndarray, " m"]]  # the samples of each node, numbered within their photo
    object: Int[np.ndarray, " nodes"]
    children: Int[np.ndarray, "nodes 2"]  # -1 for a leaf

    @classmethod
    def cat(cls, forests: Sequence["Forest"]) -> "Forest":
        firsts = starts([forest.members for forest in forests])
        children = [own.children + first * (own.children >= 0) for own, first in zip(forests, firsts, strict=False)]
        members = [members for forest in forests for members in forest.members]
        return cls(members, np.concatenate([forest.object for forest in forests]), np.concatenate(children))

    def with_parents(self, nodes: Int[np.ndarray, " n"]) -> Int[np.ndarray, " m"]:
        return np.union1d(nodes, np.flatnonzero(np.isin(self.children, nodes).any(1)))

    def best_cut(self, costs: Float[np.ndarray, " nodes"]) -> Int[np.ndarray, " n"]:
        """Find the nodes that hold each sample once, at the least sum of their own `costs`."""
        return np.flatnonzero(_best_cut(self.children, costs))


def grow_forest(samples: Samples, wanted: Bool[np.ndarray, " n"]) -> Forest:
    """Merge the `wanted` samples so that each lump stays as compact as it can."""
    side = np.sqrt(CELL_POINTS * samples.pixels_each)
    slices = samples.front[:, 2] / (DEPTH_STEP * np.median(samples.tolerance))
    keys = np.c_[samples.object, samples.rows / side, samples.columns / side, slices].astype(int)[wanted]
    _, firsts, cell = np.unique(keys @ 1000 ** np.arange(4)[::-1], return_index=True, return_inverse=True)

    # Each sample stands for the stretch of its ray that lies within the solid, blurred by its tolerance.
    front = samples.front[wanted].astype(float)
    back = samples.back[wanted].astype(float)
    middle = (front + back) / 2
    along = back - front
    squares = middle[:, :, None] * middle[:, None] + along[:, :, None] * along[:, None] / 12
    squares += np.eye(3) * samples.tolerance[wanted, None, None] ** 2 / 4
    moments = np.zeros((len(firsts), 13))
    np.add.at(moments, cell, np.c_[np.ones(len(cell)), middle, squares.reshape(-1, 9)])
    merges = _merges(moments, keys[firsts, 0])

    members = np.split(np.flatnonzero(wanted)[cell.argsort(stable=True)], np.bincount(cell).cumsum()[:-1])
    for first, second in merges.tolist():
        members.append(np.sort(np.concatenate([members[first], members[second]])))
    objects = samples.object[[own[0] for own in members]]
    return Forest(members, objects, np.concatenate([np.full((len(firsts), 2), -1), merges]))


@compiled
def _best_cut(children: np.ndarray, costs: np.ndarray) -> np.ndarray:
    least = costs.copy()
    is_cut = np.ones(len(costs), np.bool_)
    for node, (first, second) in enumerate(children):
        if first >= 0:
            least[node] = min(costs[node], least[first] + least[second])
            is_cut[first] = is_cut[second] = False
    # From the roots down, a node gives way to its children if they cost less.
    for node in range(len(costs) - 1, -1, -1):
        if is_cut[node] and least[node] < costs[node]:
            is_cut[node] = False
            is_cut[children[node]] = True
    return is_cut


@compiled
def _looseness(first: np.ndarray, second: np.ndarray, weight: float) -> float:
    """Return minus the log likelihood of a lump under its own Gaussian, of the moments `first + weight * second`."""
    count = first[0] + weight * second[0]

    def mean(column: int) -> float:
        return (first[column] + weight * second[column]) / count

    x = mean(1)
    y = mean(2)
    z = mean(3)
    xx = mean(4) - x * x
    xy = mean(5) - x * y
    xz = mean(6) - x * z
    yy = mean(8) - y * y
    yz = mean(9) - y * z
    zz = mean(12) - z * z
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    return count * (0.5 * np.log(max(determinant, 1e-300)) - np.log(count))


@compiled
def _merges(moments: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """Join the two lumps of one object that lose the least likelihood by it, again and again. It uses up `moments`."""
    count = len(moments)
    own = np.array([_looseness(row, row, 0.0) for row in moments])
    losses = np.full((count, count), np.inf)
    alive = np.ones(count, np.bool_)

    def compare(lump: int, others: int) -> None:
        for other in range(others):
            if alive[other] and other != lump and objects[other] == objects[lump]:
                loss = _looseness(moments[lump], moments[other], 1.0) - own[lump] - own[other]
                losses[lump, other] = losses[other, lump] = loss

    for lump in range(count):
        compare(lump, lump)
    partner = np.array([row.argmin() for row in losses])
    node = np.arange(count)
    children = np.zeros((count - len(np.unique(objects)), 2), np.int64)
    for merge in range(len(children)):
        kept = int(np.array([losses[lump, partner[lump]] for lump in range(count)]).argmin())
        absorbed = partner[kept]
        children[merge, 0] = node[kept]
        children[merge, 1] = node[absorbed]
        node[kept] = count + merge
        alive[absorbed] = False
        losses[absorbed, :] = np.inf
        losses[:, absorbed] = np.inf
        moments[kept] += moments[absorbed]
        own[kept] = _looseness(moments[kept], moments[kept], 0.0)
        compare(kept, count)
        for lump in range(count):
            if alive[lump] and (lump == kept or partner[lump] in (kept, absorbed)):
                partner[lump] = losses[lump].argmin()
            elif losses[lump, kept] < losses[lump, partner[lump]]:
                partner[lump] = kept
    return children
