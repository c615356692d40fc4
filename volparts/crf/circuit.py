"""All consistent labelings of a graph, compiled by dynamic programming into one shared structure.

A labeling is a set of groups of faces in which no face is used twice and no two faces conflict. Each node of the
circuit stands for the labelings of some set of still-free faces. Its value sums over terms, and a term multiplies at
most one group's weight by the values of two earlier nodes. Node 0 holds the empty labeling alone.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

NO_GROUP = -1


class Circuit(NamedTuple):
    terms: Int[Tensor, "t 4"]  # node, group, and two earlier nodes
    depths: Int[Tensor, " nodes"]
    roots: Int[Tensor, " graphs"]
    kept: Bool[Tensor, " groups"]  # False for those dropped to meet the budget

    @classmethod
    def cat(cls, circuits: Sequence["Circuit"]) -> "Circuit":
        terms, roots, nodes, groups = [], [], 0, 0
        for circuit in circuits:
            shifted = circuit.terms + circuit.terms.new_tensor([nodes, groups, nodes, nodes])
            terms.append(torch.where(circuit.terms == NO_GROUP, NO_GROUP, shifted))
            roots.append(circuit.roots + nodes)
            nodes, groups = nodes + len(circuit.depths), groups + len(circuit.kept)
        depths, kept = torch.cat([c.depths for c in circuits]), torch.cat([c.kept for c in circuits])
        return cls(torch.cat(terms), depths, torch.cat(roots), kept)

    def to(self, device: torch.device) -> "Circuit":
        return Circuit(*(field.to(device) for field in self))


def compile_circuit(
    groups: list[list[int]], conflicts: Bool[Tensor, "n n"], promise: Float[Tensor, " groups"], budget: int
) -> Circuit:
    """A component that needs more than `budget` terms loses its least promising groups until it fits."""
    compiler = _Compiler(groups, conflicts)
    ranked = promise.argsort(descending=True, stable=True).tolist()
    compiler.use(ranked)
    kept, root = torch.zeros(len(groups), dtype=torch.bool), 0
    for component in list(compiler.components(2 ** len(conflicts) - 1)):
        mine = [group for group in ranked if compiler.faces[group] & component]
        while (node := compiler.attempt(component, mine, budget)) is None:
            mine = mine[: len(mine) * 2 // 3]
        kept[mine] = True
        root = compiler.product(root, node)
    return Circuit(
        torch.tensor(compiler.terms).long().view(-1, 4), torch.tensor(compiler.depths), torch.tensor([root]), kept
    )


class _OverBudget(Exception):
    pass


class _Compiler:
    """Sets of faces are the bits of integers."""

    def __init__(self, groups: list[list[int]], conflicts: Bool[Tensor, "n n"]) -> None:
        self.rivals = [sum(1 << face for face, rival in enumerate(row) if rival) for row in conflicts.tolist()]
        self.faces = [sum(1 << face for face in group) for group in groups]
        self.blocked = list(self.faces)
        for index, group in enumerate(groups):
            for face in group:
                self.blocked[index] |= self.rivals[face]
        self.terms: list[tuple[int, int, int, int]] = []
        self.depths = [0]

    def use(self, groups: list[int]) -> None:
        self.groups_of: list[list[int]] = [[] for _ in self.rivals]
        self.linked, self.usable, self.solved = list(self.rivals), 0, {0: 0}
        for group in groups:
            self.usable |= self.faces[group]
            for face in _bits(self.faces[group]):
                self.groups_of[face].append(group)
                self.linked[face] |= self.faces[group]

    def attempt(self, free: int, groups: list[int], budget: int) -> int | None:
        self.use(groups)
        terms, nodes = len(self.terms), len(self.depths)
        self.limit = terms + budget
        try:
            return self.solve(free & self.usable)
        except _OverBudget:
            del self.terms[terms:], self.depths[nodes:]
            return None

    def solve(self, free: int) -> int:
        if free not in self.solved:
            first = next(self.components(free))
            if first != free:
                self.solved[free] = self.product(self.solve(first), self.solve(free & ~first))
            else:
                # The best-linked face goes first, because settling it splits the rest soonest.
                face = max(_bits(free), key=lambda face: (self.linked[face] & free).bit_count())
                fitting = [group for group in self.groups_of[face] if not self.faces[group] & ~free]
                terms = [(group, self.solve(free & ~self.blocked[group]), 0) for group in fitting]
                self.solved[free] = self.node([(NO_GROUP, self.solve(free & ~(1 << face)), 0), *terms])
            if len(self.terms) > self.limit:
                raise _OverBudget
        return self.solved[free]

    def components(self, free: int) -> Iterator[int]:
        while free:
            component = frontier = free & -free
            while frontier:
                reached = 0
                for face in _bits(frontier):
                    reached |= self.linked[face]
                frontier = reached & free & ~component
                component |= frontier
            yield component
            free &= ~component

    def product(self, a: int, b: int) -> int:
        return self.node([(NO_GROUP, a, b)]) if a and b else a or b

    def node(self, terms: list[tuple[int, int, int]]) -> int:
        self.terms += [(len(self.depths), *term) for term in terms]
        self.depths.append(1 + max(self.depths[child] for _, *children in terms for child in children))
        return len(self.depths) - 1


def _bits(number: int) -> Iterator[int]:
    while number:
        lowest = number & -number
        yield lowest.bit_length() - 1
        number ^= lowest
