"""The distribution over a graph's consistent labelings: partition function, marginals and best labeling."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional

from volparts.common.host import to_device
from volparts.common.tensors import to_numpy
from volparts.crf.circuit import NO_GROUP, Circuit

IMPOSSIBLE = -1e4  # the score of a label that a group cannot take; finite, so that gradients stay finite


@dataclass
class Labelings:
    """A candidate part is a group of faces with a label. A labeling scores the sum of its candidates."""

    circuit: Circuit
    scores: Float[Tensor, "groups labels"]

    def log_partition(self) -> Float[Tensor, " graphs"]:
        return self._roots(self.scores)

    def marginals(self) -> Float[Tensor, "groups labels"]:
        return self.log_partition_and_marginals()[1]

    def log_partition_and_marginals(self) -> tuple[Float[Tensor, " graphs"], Float[Tensor, "groups labels"]]:
        """Return both. They carry gradients to the scores, if those ask for any."""
        wanted = torch.is_grad_enabled() and self.scores.requires_grad
        with torch.inference_mode(False), torch.enable_grad():
            scores = self.scores if wanted else self.scores.detach().clone().requires_grad_()
            log_partition = self._roots(scores)
            (marginals,) = torch.autograd.grad(log_partition.sum(), scores, create_graph=wanted)
        return log_partition if wanted else log_partition.detach(), marginals

    def best(self) -> Bool[Tensor, "groups labels"]:
        """Return the candidates of the most probable labeling."""
        return to_device(self.circuit.best(to_numpy(self.scores)), self.scores.device)

    def log_likelihood(
        self, explains: Int[Tensor, "groups labels"], optional: Bool[Tensor, " parts"]
    ) -> Float[Tensor, ""]:
        """Return log probability, over all graphs, that each true part is explained once and nothing else is selected.

        `explains` names the true part that each candidate would be right for, or -1. Candidates of different parts must
        not conflict. An `optional` part may also go unexplained.
        """
        right = explains >= 0
        unexplained = optional.nonzero()[:, 0]
        scores = torch.cat([self.scores[right], self.scores.new_zeros(len(unexplained))])
        return (
            _log_sum(scores, torch.cat([explains[right], unexplained]), len(optional)).sum()
            - self.log_partition().sum()
        )

    def _roots(self, scores: Float[Tensor, "groups labels"]) -> Float[Tensor, " graphs"]:
        """Evaluate the circuit level by level, in logarithms. A node sums its terms, each of three factors.

        One row holds all values so far: the groups' scores, log 1, log 0, and then the nodes in order of their depth.
        """
        levels, roots = self._schedule
        values = functional.pad(scores.logsumexp(1), (0, 1), value=0)
        values = functional.pad(values, (0, 1), value=100 * IMPOSSIBLE)
        for level in levels:
            factors = values.index_select(0, level.flatten()).view(level.shape)
            values = torch.cat([values, factors.sum(2).logsumexp(1)])
        return values[roots]

    @cached_property
    def _schedule(self) -> tuple[list[Int[Tensor, "nodes terms 3"]], Int[Tensor, " graphs"]]:
        """The places in that row of each level's factors, and of each graph's root."""
        terms, depths, roots, kept = self.circuit
        term_node = terms[:, 0]
        term_group = terms[:, 1]
        term_children = terms[:, 2:]
        one = len(kept)
        nothing = one + 1
        first_node = one + 2

        # A node of depth 0 has no faces left to label, so its value is 1.
        order = np.argsort(depths, stable=True)
        level_starts = np.searchsorted(depths[order], np.arange(1, depths.max() + 2))
        places = np.where(depths > 0, first_node + order.argsort() - level_starts[0], one)
        factors = np.c_[np.where(term_group == NO_GROUP, one, term_group), places[term_children]]
        padding_term = len(factors)
        factors = np.r_[factors, [[nothing, one, one]]]

        counts = np.bincount(term_node, minlength=len(depths))
        first_terms = counts.cumsum() - counts
        levels = []
        for nodes in np.split(order, level_starts)[1:-1]:
            ranks = np.arange(counts[nodes].max())
            own_terms = np.where(ranks < counts[nodes, None], first_terms[nodes, None] + ranks, padding_term)
            levels.append(factors[own_terms])

        # All go to the device in one copy.
        flat = to_device(np.concatenate([*(level.ravel() for level in levels), places[roots]]), self.scores.device)
        *pieces, root_places = flat.split([*(level.size for level in levels), len(roots)])
        return [piece.view(level.shape) for piece, level in zip(pieces, levels, strict=True)], root_places


def _log_sum(values: Float[Tensor, " n"], slot: Int[Tensor, " n"], count: int) -> Float[Tensor, " count"]:
    peak = values.new_full((count,), -torch.inf).scatter_reduce(0, slot, values.detach(), "amax")
    return values.new_zeros(count).index_add(0, slot, (values - peak[slot]).exp()).log() + peak
