"""The distribution over a graph's consistent labelings: partition function, marginals and best labeling."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from volparts.crf.circuit import NO_GROUP, Circuit

IMPOSSIBLE = -1e4  # the score of a label that a group cannot take; finite, so that gradients stay finite


@dataclass
class Labelings:
    """A candidate part is a group of faces with a label. A labeling scores the sum of its candidates."""

    circuit: Circuit
    scores: Float[Tensor, "groups labels"]

    def log_partition(self) -> Float[Tensor, " graphs"]:
        return self._values(self.scores.logsumexp(1), _log_sum)[self.circuit.roots]

    def marginals(self) -> Float[Tensor, "groups labels"]:
        with torch.inference_mode(False), torch.enable_grad():
            scores = self.scores.detach().clone().requires_grad_()
            total = Labelings(self.circuit, scores).log_partition().sum() + 0 * scores.sum()
            return torch.autograd.grad(total, scores)[0]

    @torch.no_grad()
    def best(self) -> Bool[Tensor, "groups labels"]:
        """The candidates of the most probable labeling."""
        weights, labels = self.scores.max(1)
        values = self._values(weights, _maximum)
        node, group, a, b = self.circuit.terms.T
        totals = torch.cat([weights, weights.new_zeros(1)])[group] + values[a] + values[b]
        winners = {term[0]: term[1:] for term in self.circuit.terms[totals == values[node]].tolist()}
        parts, pending = [], self.circuit.roots.tolist()
        while pending:
            if term := winners.get(pending.pop()):
                pending += term[1:]
                if term[0] != NO_GROUP:
                    parts.append(term[0])
        chosen = torch.zeros_like(self.scores, dtype=torch.bool)
        chosen[parts, labels[parts]] = True
        return chosen

    def log_likelihood(
        self, explains: Int[Tensor, "groups labels"], optional: Bool[Tensor, " parts"]
    ) -> Float[Tensor, ""]:
        """Log probability, over all graphs, that each true part is explained once and nothing else is selected.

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

    def _values(self, weights: Float[Tensor, " groups"], reduce: Callable[[Tensor, Tensor, int], Tensor]) -> Tensor:
        weights = torch.cat([weights, weights.new_zeros(1)])  # NO_GROUP picks the zero
        depths, order = self.circuit.depths[self.circuit.terms[:, 0]].sort(stable=True)
        values = weights.new_zeros(len(self.circuit.depths))
        for level in self.circuit.terms[order].split(depths.unique_consecutive(return_counts=True)[1].tolist()):
            node, group, a, b = level.T
            nodes, slot = node.unique_consecutive(return_inverse=True)
            values = values.index_put((nodes,), reduce(weights[group] + values[a] + values[b], slot, len(nodes)))
        return values


def _maximum(values: Float[Tensor, " n"], slot: Int[Tensor, " n"], count: int) -> Float[Tensor, " count"]:
    return values.new_full((count,), -torch.inf).scatter_reduce(0, slot, values, "amax")


def _log_sum(values: Float[Tensor, " n"], slot: Int[Tensor, " n"], count: int) -> Float[Tensor, " count"]:
    peak = _maximum(values.detach(), slot, count)
    return values.new_zeros(count).index_add(0, slot, (values - peak[slot]).exp()).log() + peak
