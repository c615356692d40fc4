"""Loopy belief propagation, and the Bethe approximation of the partition function. A batch is a union of graphs."""

from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Float, Int
from torch import Tensor

DAMPING = 0.3


@dataclass
class PairwiseField:
    unary: Float[Tensor, "n k"]
    pairwise: Float[Tensor, "k k"]  # symmetric
    edges: Int[Tensor, "e 2"]
    rounds: int = 30
    tolerance: float = 1e-3

    def marginals(self) -> Float[Tensor, "n k"]:
        return self._beliefs[0].exp()

    def log_partition(self) -> Float[Tensor, ""]:
        """Return minus the Bethe free energy.

        The beliefs are a stationary point of it, so no gradient runs through them.
        """
        nodes, pairs = self._beliefs
        degrees = self.edges.flatten().bincount(minlength=len(nodes))[:, None]
        return (nodes.exp() * (self.unary + (degrees - 1) * nodes)).sum() + (
            pairs.exp() * (self.pairwise - pairs)
        ).sum()

    @cached_property
    @torch.no_grad()
    def _beliefs(self) -> tuple[Float[Tensor, "n k"], Float[Tensor, "e k k"]]:
        """The logarithms of the beliefs. Message m runs along edge m, and message m + e back."""
        senders, receivers = torch.cat([self.edges, self.edges.flip(1)]).T
        count = len(self.edges)
        # Labels come first, because reductions over a short last axis are slow.
        unary = self.unary.T.contiguous()
        kernel = (self.pairwise - self.pairwise.max()).exp()
        messages = unary.new_zeros(len(unary), 2 * count)
        for _ in range(self.rounds):
            nodes = unary.index_add(1, receivers, messages)
            outgoing = nodes.index_select(1, senders) - messages.roll(count, 1)
            fresh = (kernel @ outgoing.softmax(0)).log()
            change = fresh - fresh.mean(0) - messages
            if not count or change.abs().max() < self.tolerance:
                break
            messages = messages + (1 - DAMPING) * change
        pairs = outgoing.T[:count, :, None] + outgoing.T[count:, None] + self.pairwise
        return nodes.T.log_softmax(1), pairs.flatten(1).log_softmax(1).view_as(pairs)
