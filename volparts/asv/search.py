"""Exact nearest neighbours, in blocks small enough to stay in the cache."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

BLOCK = 2**19  # distances held at once


@torch.no_grad()
def nearest(queries: Float[Tensor, "q d"], entries: Float[Tensor, "e d"], k: int = 1) -> Int[Tensor, "q k"]:
    lengths = entries.square().sum(1)
    found = []
    for block in queries.split(max(BLOCK // len(entries), 1)):
        ranks = torch.addmm(lengths, block, entries.T, alpha=-2)  # a query's own length does not change its order
        found.append(ranks.min(1, keepdim=True).indices if k == 1 else ranks.topk(k, largest=False).indices)
    return torch.cat(found)


def best_rows(owner: Int[Tensor, " q"], costs: Float[Tensor, " q"]) -> Int[Tensor, " n"]:
    """The cheapest row of each owner. Owners run from 0 without gaps."""
    order = costs.argsort(stable=True)
    order = order[owner[order].argsort(stable=True)]
    counts = torch.bincount(owner)
    return order[counts.cumsum(0) - counts]
