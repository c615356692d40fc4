"""Exact nearest neighbours in many spaces at once.

ASVs fill only about five of their dimensions, so entries are grouped in compact leaves, and a query measures only the
leaves that could beat its nearest one. Those (query, leaf) pairs are tiled into small matrix products.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from volparts.common.tensors import cat

LEAF = 64  # entries
TILE = 32  # queries that meet a leaf together
FAR = 1e9  # the squared distance of padding
SLACK = 1e-3  # covers the rounding of the bounds
BLOCK = 2**18  # distances held at once on a CPU, where they should fit in the cache
DEVICE_BLOCK = 2**26
MOST_BLOCKS = 4


class Tree(NamedTuple):
    # Vectors are lifted so that one product with a lifted query gives their squared distance.
    leaves: Float[Tensor, "spaces*leaves d+2 LEAF"]
    centres: Float[Tensor, "spaces d+2 leaves"]
    radii: Float[Tensor, "spaces leaves"]
    entries: Int[Tensor, "spaces*leaves LEAF"]  # numbered through all the spaces

    @classmethod
    def of(cls, spaces: Sequence[Float[Tensor, "e d"]]) -> "Tree":
        points = torch.cat(list(spaces)).detach().float()
        firsts = np.cumsum([0, *map(len, spaces)])
        array = points.cpu().numpy()
        with threadpool_limits(1, "blas"):  # on matrices this small, its threads only wait for each other
            members = [torch.from_numpy(_split(array, np.arange(a, b))) for a, b in itertools.pairwise(firsts)]
        entries = pad_sequence(members, batch_first=True, padding_value=-1).to(points.device)
        real = entries >= 0
        held = points[entries]
        centres = (held * real[..., None]).sum(2) / real.sum(2, keepdim=True).clamp_min(1)
        radii = ((held - centres[:, :, None]).norm(dim=3) * real).amax(2)
        entries = torch.where(real, entries, entries[:, :1, :1])
        return cls(_lift(held, real).flatten(0, 1), _lift(centres, real[..., 0]), radii, entries.flatten(0, 1))

    @torch.no_grad()
    def nearest(self, queries: Float[Tensor, "spaces q d"], k: int = 1) -> Int[Tensor, "spaces q k"]:
        """Find each query's k nearest entries, the nearest first. A space of fewer than k entries repeats one."""
        rows = max(DEVICE_BLOCK // self.radii.numel(), 1)
        return cat([self._nearest(block.float(), k) for block in queries.split(rows, 1)], 1)

    @torch.no_grad()
    def nearest_to_any(
        self, queries: Float[Tensor, "spaces q d"], offsets: Float[Tensor, "spaces q"], owner: Int[Tensor, " q"], n: int
    ) -> tuple[Int[Tensor, "spaces n"], Int[Tensor, "spaces n"]]:
        """For each owner, find its query with the least squared distance plus offset, and that query's entry."""
        spaces, count, _ = queries.shape
        offsets = offsets.float().flatten()
        lifted, margins, at_home = self._start(queries.float(), 1)
        owner = (owner + n * torch.arange(spaces, device=owner.device)[:, None]).flatten()
        # One query's find rules out most leaves for the others too.
        bounds = at_home.new_empty(spaces * n).scatter_reduce_(0, owner, at_home + offsets, "amin", include_self=False)
        query, leaf, least = self._within(lifted, margins, bounds[owner] - offsets)
        keys = (least + offsets[query]).clamp_min(0).view(torch.int32).long() << 32
        keys |= torch.arange(len(keys), device=keys.device)
        best = keys.new_empty(spaces * n).scatter_reduce_(0, owner[query], keys, "amin", include_self=False).int()
        query = query[best]
        leaf = leaf[best]
        place = self._scan(lifted, query, leaf, lambda squared: squared.mT).min(1).indices
        return (query % count).view(spaces, n), self.entries[leaf, place].view(spaces, n)

    def _nearest(self, queries: Float[Tensor, "spaces q d"], k: int) -> Int[Tensor, "spaces q k"]:
        spaces, count, _ = queries.shape
        leaves = self.radii.shape[1]
        if k == 1:
            alone = torch.arange(count, device=queries.device)
            return self.nearest_to_any(queries, queries.new_zeros(spaces, count), alone, count)[1][..., None]
        lifted, margins, at_home = self._start(queries, k)
        query, leaf, least = self._within(lifted, margins, at_home)
        rows = torch.arange(len(lifted), device=lifted.device)
        # The k nearest entries lie in the k leaves with the nearest entries.
        table = least.new_full((len(rows), leaves), FAR).index_put_((query, leaf % leaves), least)
        best = (rows // count * leaves)[:, None] + table.topk(min(k, leaves), largest=False).indices
        squared = self._scan(lifted, rows.repeat_interleave(best.shape[1]), best.flatten(), lambda d: d.mT)
        place = squared.view(len(rows), -1).topk(k, largest=False).indices
        return self.entries[best.gather(1, place // LEAF), place % LEAF].view(spaces, count, k)

    def _start(
        self, queries: Float[Tensor, "spaces q d"], k: int
    ) -> tuple[Float[Tensor, "spaces*q d+2"], Float[Tensor, "spaces leaves q"], Float[Tensor, " spaces*q"]]:
        """Return the lifted queries, how near each leaf could come, and the kth squared distance in the home leaf."""
        spaces, leaves = self.radii.shape
        device = queries.device
        lifted = functional.pad(torch.cat([queries, queries.square().sum(2, keepdim=True)], 2), (0, 1), value=1)
        to_centres = (self.centres.mT @ lifted.mT).clamp_min_(0).sqrt_()
        lifted = lifted.flatten(0, 1)
        # Distances are positive floats, which order like their bits, so the low bits can carry the leaf's number.
        mask = 2 ** leaves.bit_length() - 1
        numbers = torch.arange(leaves, dtype=torch.int32, device=device)[:, None]
        home = (to_centres.view(torch.int32) & ~mask | numbers).amin(1) & mask
        leaf = (home + torch.arange(0, spaces * leaves, leaves, device=device)[:, None]).flatten()
        rows = torch.arange(len(lifted), device=device)
        at_home = self._scan(lifted, rows, leaf, lambda d: d.amin(1) if k == 1 else d.kthvalue(k, 1).values)
        # However the products were rounded, the leaf that gave a bound must lie within it.
        reached = at_home.clamp_min(0).sqrt().view(spaces, 1, -1)
        margins = to_centres.sub_(self.radii[..., None]).scatter_reduce_(1, home[:, None].long(), reached, "amin")
        return lifted, margins, at_home

    def _within(
        self,
        lifted: Float[Tensor, "rows d+2"],
        margins: Float[Tensor, "spaces leaves q"],
        reach: Float[Tensor, " rows"],
    ) -> tuple[Int[Tensor, " pairs"], Int[Tensor, " pairs"], Float[Tensor, " pairs"]]:
        """List the queries and leaves that could come within a squared `reach`, and how near they do come."""
        spaces, leaves, count = margins.shape
        reach = reach.clamp_min(0).sqrt().view(spaces, 1, count) + SLACK
        leaf, query = (margins > reach).logical_not_().flatten(0, 1).nonzero().T
        query = query + leaf // leaves * count
        return query, leaf, self._scan(lifted, query, leaf, lambda squared: squared.amin(1))

    def _block(self, total: int) -> int:
        """Say how many of the distances to hold at once. A CPU's blocks grow with the job, so that they stay few."""
        return (
            int(np.clip(total // MOST_BLOCKS + TILE * LEAF, BLOCK, DEVICE_BLOCK)) if self.radii.is_cpu else DEVICE_BLOCK
        )

    def _scan(
        self,
        lifted: Float[Tensor, "q d+2"],
        query: Int[Tensor, " pairs"],
        leaf: Int[Tensor, " pairs"],
        reduce: Callable[[Float[Tensor, "tiles LEAF TILE"]], Float[Tensor, "tiles TILE ..."]],
    ) -> Float[Tensor, "pairs ..."]:
        """Return the squared distances from each pair's query to the entries of its leaf, reduced."""
        leaf, order = leaf.int().sort(stable=True)
        counts = order.new_zeros(len(self.leaves)).index_add_(0, leaf, torch.ones_like(order))  # bincount would wait
        tiles = (counts + TILE - 1) // TILE
        padding = tiles * TILE - counts
        slot = torch.empty_like(order)
        slot[order] = torch.arange(len(leaf), device=leaf.device) + (padding.cumsum(0) - padding)[leaf]
        # To read the number of tiles would wait for a GPU, so it gets as many as there could be.
        total = int(tiles.sum()) if leaf.is_cpu else min(len(leaf), len(leaf) // TILE + len(tiles))
        numbers = torch.arange(total, device=leaf.device)
        owner = torch.searchsorted(tiles.cumsum(0), numbers, right=True).clamp_max(len(tiles) - 1)
        asking = query.new_zeros(len(owner) * TILE).index_put_((slot,), query)
        step = self._block(len(owner) * LEAF * TILE) // (LEAF * TILE)
        found = [
            reduce(self.leaves.index_select(0, leaves).mT @ lifted.index_select(0, rows).view(len(leaves), TILE, -1).mT)
            for leaves, rows in zip(owner.split(step), asking.split(step * TILE), strict=True)
        ]
        return cat(found).flatten(0, 1).index_select(0, slot)


def _split(points: Float[np.ndarray, "n d"], members: Int[np.ndarray, " m"]) -> Int[np.ndarray, "leaves LEAF"]:
    """Halve along the principal axis until the pieces are leaves. The last is padded with -1."""
    if len(members) <= LEAF:
        return np.concatenate([members, np.full(LEAF - len(members), -1)])[None]
    centred = points[members] - points[members].mean(0)
    members = members[np.argsort(centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1])]
    half = -(-len(members) // (2 * LEAF)) * LEAF
    return np.concatenate([_split(points, members[:half]), _split(points, members[half:])])


def _lift(points: Float[Tensor, "*b n d"], real: Tensor) -> Float[Tensor, "*b d+2 n"]:
    lengths = torch.where(real, points.square().sum(-1), FAR)[..., None]
    return torch.cat([-2 * points, torch.ones_like(lengths), lengths], -1).mT.contiguous()
