"""All consistent labelings of a graph, compiled by dynamic programming into one shared structure.

A labeling is a set of groups of faces in which no face is used twice and no two faces conflict. Each node of the
circuit stands for the labelings of some set of still-free faces. Its value sums over terms, and a term multiplies at
most one group's weight by the values of two earlier nodes. Node 0 holds the empty labeling alone.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from volparts.common.host import compiled, first_component, owners, starts

NO_GROUP = -1


class Circuit(NamedTuple):
    terms: Int[np.ndarray, "t 4"]  # node, group, and two earlier nodes, in the order of the nodes
    depths: Int[np.ndarray, " nodes"]
    roots: Int[np.ndarray, " graphs"]
    kept: Bool[np.ndarray, " groups"]  # False for those dropped to meet the budget

    @classmethod
    def cat(cls, circuits: Sequence["Circuit"]) -> "Circuit":
        """Make one circuit for several graphs, whose groups are run together."""
        terms, depths, roots, kept = zip(*circuits, strict=True)
        shifts = np.c_[starts(depths), starts(kept)][:, [0, 1, 0, 0]]
        shifted = [
            np.where(table == NO_GROUP, NO_GROUP, table + shift) for table, shift in zip(terms, shifts, strict=False)
        ]
        moved = [root + shift[0] for root, shift in zip(roots, shifts, strict=False)]
        return cls(*map(np.concatenate, (shifted, depths, moved, kept)))

    def best(self, scores: Float[np.ndarray, "groups labels"]) -> Bool[np.ndarray, "groups labels"]:
        """Find the groups and labels of each graph's labeling of the highest score."""
        chosen = _viterbi(self.terms, len(self.depths), self.roots, np.append(scores.max(1), 0).astype(float))
        return chosen[:-1, None] & (np.arange(scores.shape[1]) == scores.argmax(1)[:, None])


@compiled
def _viterbi(terms: np.ndarray, nodes: int, roots: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Say which groups the best labelings hold. The last weight is that of NO_GROUP."""
    values = np.zeros(nodes)
    winners = np.full(nodes, -1)
    for term in range(len(terms)):
        node = terms[term, 0]
        value = weights[terms[term, 1]] + values[terms[term, 2]] + values[terms[term, 3]]
        if winners[node] < 0 or value > values[node]:
            values[node] = value
            winners[node] = term
    chosen = np.zeros(len(weights), np.bool_)
    reached = np.zeros(nodes, np.bool_)
    for root in roots:
        reached[root] = True
    for node in range(nodes - 1, -1, -1):
        if reached[node] and winners[node] >= 0:
            _, group, first, second = terms[winners[node]]
            chosen[group] = reached[first] = reached[second] = True
    return chosen


def compile_circuit(
    groups: Sequence[Sequence[int]],
    conflicts: Bool[np.ndarray, "n n"],
    promise: Float[np.ndarray, " groups"] | None = None,
    budget: float = np.inf,
) -> Circuit:
    """Compile the circuit that sums over all consistent labelings.

    `groups` lists each group's faces. A component of over `budget` terms loses its least promising groups.
    """
    conflicts = np.asarray(conflicts) | np.eye(len(conflicts), dtype=bool)
    uses = np.zeros((len(groups), len(conflicts)), bool)
    uses[owners(groups), [face for group in groups for face in group]] = True
    ranked = np.argsort(np.zeros(len(groups)) if promise is None else -np.asarray(promise), stable=True)
    blocked = uses.astype(float) @ conflicts > 0
    kept = np.zeros(len(groups), bool)
    keys = _random_keys(len(conflicts))

    def linked(chosen: Int[np.ndarray, " m"]) -> Bool[np.ndarray, "n n"]:
        return conflicts | (uses[chosen].T.astype(float) @ uses[chosen] > 0)

    left = np.ones(len(conflicts), bool)
    links = linked(ranked)
    terms = [np.zeros((0, 4), int)]
    depths = [0]
    root = 0
    while left.any():
        component = first_component(left, links)
        chosen = ranked[uses[ranked][:, component].any(1)]
        left = left & ~component
        while (found := _expand(uses[chosen], blocked[chosen], linked(chosen), keys, float(budget))) is None:
            chosen = chosen[: len(chosen) * 2 // 3]
        if len(chosen):
            rows, heights = found
            rows[:, 1] = np.append(chosen, NO_GROUP)[rows[:, 1]]
            rows[:, [0, 2, 3]] += (len(depths) - 1) * (rows[:, [0, 2, 3]] > 0)
            terms = [*terms, rows]
            depths = [*depths, *heights[1:]]
            kept[chosen] = True
            if root:  # the product with the components before
                terms.append(np.array([[len(depths), NO_GROUP, root, len(depths) - 1]]))
                depths.append(1 + max(depths[root], depths[-1]))
            root = len(depths) - 1
    return Circuit(np.concatenate(terms), np.array(depths), np.array([root]), kept)


@cache
def _random_keys(faces: int) -> Int[np.ndarray, "faces 2"]:
    return np.random.default_rng(0).integers(2**63, size=(faces, 2))


@compiled
def _expand(
    uses: np.ndarray, blocked: np.ndarray, linked: np.ndarray, keys: np.ndarray, budget: float
) -> tuple[np.ndarray, list[int]] | None:
    """Find the terms and depths of the labelings of some groups, the root last; or None if they are over the budget."""
    free = np.zeros(len(linked), np.bool_)
    for group in uses:
        for face in range(len(free)):
            free[face] |= group[face]
    pending = [free]
    solved = {(0, 0): 0}
    terms = [(0, 0, 0, 0)]
    depths = [0]
    while len(pending):
        free = pending[-1]
        waiting = len(pending)
        if _key(free, keys) in solved:
            pending.pop()
            continue
        branches = _branches(free, uses, blocked, linked)
        for _, first, second in branches:
            for rest in (first, second):
                if _key(rest, keys) not in solved:
                    pending.append(rest)
        if len(pending) == waiting:
            solved[_key(free, keys)] = len(depths)
            depth = 0
            for group, first, second in branches:
                a = solved[_key(first, keys)]
                b = solved[_key(second, keys)]
                terms.append((len(depths), group, a, b))
                depth = max(depth, depths[a], depths[b])
            depths.append(depth + 1)
            if len(terms) - 1 > budget:
                return None
    return np.array(terms)[1:], depths


@compiled
def _branches(
    free: np.ndarray, uses: np.ndarray, blocked: np.ndarray, linked: np.ndarray
) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """Find the terms of a set of free faces: each one's group, and the two sets that it leaves free."""
    component = first_component(free, linked)
    none = np.zeros_like(free)
    others = _without(free, component)
    face = 0
    most = -1
    if _count(others, others):
        return [(NO_GROUP, component, others)]
    # The best-linked face goes first, because settling it splits the rest soonest.
    for candidate in range(len(free)):
        if free[candidate] and _count(linked[candidate], free) > most:
            face = candidate
            most = _count(linked[candidate], free)
    component[face] = False
    branches = [(NO_GROUP, component, none)]
    for group in range(len(uses)):
        if uses[group, face] and _count(uses[group], free) == _count(uses[group], uses[group]):
            branches.append((group, _without(free, blocked[group]), none))
    return branches


@compiled
def _without(faces: np.ndarray, removed: np.ndarray) -> np.ndarray:
    return faces > removed


@compiled
def _count(first: np.ndarray, second: np.ndarray) -> int:
    """Count the faces that are in both sets."""
    count = 0
    for face in range(len(first)):
        count += first[face] & second[face]
    return count


@compiled
def _key(faces: np.ndarray, keys: np.ndarray) -> tuple[int, int]:
    """Return a Zobrist hash of a set. With 126 bits, no two sets will ever share one."""
    low = 0
    high = 0
    for face in range(len(faces)):
        if faces[face]:
            low = low ^ keys[face, 0]
            high = high ^ keys[face, 1]
    return low, high
